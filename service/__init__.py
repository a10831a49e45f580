"""Longtalk, a self-hosted conversation service. docs/architecture.md maps its packages."""
