"""The config, checked and expanded to a plan of steps. No ML library is imported here."""
