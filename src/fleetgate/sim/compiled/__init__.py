"""What compiled code is made of. Importing any module here loads Numba, so only workers do."""
