"""Strict stand-ins for hosted providers: the request types of their SDKs, their refusals and their cache rules."""
