"""The genuine records and the forgeries behind `make bench-alterations`."""
