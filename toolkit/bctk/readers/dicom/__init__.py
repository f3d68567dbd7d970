"""DICOM, from files to frames, acquisitions, sequences and structures."""
