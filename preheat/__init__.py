"""Puts large language models into service on bare-metal GPU machines."""
