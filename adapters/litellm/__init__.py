"""Providers and translations from LiteLLM. Importing these modules does not import the library."""
