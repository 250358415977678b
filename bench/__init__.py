"""Measures Hubcap beside Microsoft's SDKs. See README.md."""
