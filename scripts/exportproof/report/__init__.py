"""Records to tables, figures and the page. No ML library is imported here."""
