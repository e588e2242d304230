"""Changing what serves: the switch, its journal, boot attempts and the way back."""
