"""Reading users' files. Whatever is repaired is counted, and whatever is refused is named by file and line."""
