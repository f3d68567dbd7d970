"""Files as researchers have them, turned into tables, volumes and lesions."""
