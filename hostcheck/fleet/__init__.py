"""From many hosts' files to one comparison."""
