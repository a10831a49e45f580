"""One adapter for each API that providers speak. The rest of Longtalk knows only Chat Completions' shapes."""
