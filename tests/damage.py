"""A capture whose files fail."""

RUBBISH = b"\xff\xfe\x00 N/A (no PMA) \x1b[2J"


class DamagedTree:
    """Fails the reads of some files and folders, or fills the files with rubbish."""

    def __init__(self, tree, damage):
        self._tree, self._damage, self.touched = tree, damage, set()
        self.readlink, self.exists = tree.readlink, tree.exists

    def read(self, path, limit):
        content = self._tree.read(path, limit)
        # Any bytes are a valid process name or memory map.
        return RUBBISH if self._is_rubbish(path) and not path.endswith(("/comm", "/maps")) else content

    def entries(self, path):
        names = self._tree.entries(path)
        if self._is_rubbish(path):
            raise OSError(5, "Input/output error")
        return names

    def _is_rubbish(self, path):
        self.touched.add(path)
        if self._damage.get(path) == "error":
            raise OSError(5, "Input/output error")
        return path in self._damage
