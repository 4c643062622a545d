"""MATLAB's files before version 7.3, which is HDF5: the header and each variable."""

import io

from scipy.io import loadmat

from ledgerd.explain.viewers.plain import show


def view(data: bytes) -> object:
    variables = loadmat(io.BytesIO(data), simplify_cells=True, spmatrix=False)
    variables["__header__"] = variables["__header__"].decode("latin-1")
    return {name: _plain(value) for name, value in variables.items()}


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if hasattr(value, "tocoo"):
        cells = value.tocoo()
        return {"rows": cells.row, "columns": cells.col, "values": cells.data}
    return [*map(_plain, value)] if isinstance(value, list) else value


if __name__ == "__main__":
    show(view)
