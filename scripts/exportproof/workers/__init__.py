"""Run one artifact on one backend in a fresh process, which imports only its own runtime."""
