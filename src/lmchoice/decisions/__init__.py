"""Decisions among menus: the choices, and the models fitted to them."""
