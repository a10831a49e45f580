"""The exports of chat apps, one file to an app. Each reads a message as a node of a `tree.Tree`."""
