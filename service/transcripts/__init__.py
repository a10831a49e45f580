"""Import and export. The command line reads files (`reader`) into records, and writes records as files (`writing`);
the service stores records (`importer`) and streams them out (`exporter`)."""
