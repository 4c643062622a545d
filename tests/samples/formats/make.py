"""Wrote the files beside it, each with its format's own writer. The tests only read them.

It needs torch, safetensors, pyarrow, h5py, netCDF4, Pillow, gcc, dpkg-deb, cpio and rpmbuild.
"""

import os
import py_compile
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image, PngImagePlugin
from safetensors.torch import save_file

HERE = Path(__file__).resolve().parent
PACKAGES = r"""
echo 'int answer = 42; int twice(int n) { return 2 * n; }' > m.c
gcc -O1 -shared -nostdlib -Wl,--build-id,-z,noseparate-code,-z,max-page-size=16 m.c -o gcc.so
gcc -O1 -c m.c -o m.o && ar rcU ar.a m.o
mkdir -p k/DEBIAN && seq 3 > k/numbers
printf 'Package: k\nVersion: 1\nArchitecture: all\nMaintainer: ledgerd\n' > k/DEBIAN/control
echo 'Description: a sample' >> k/DEBIAN/control
dpkg-deb --root-owner-group -b k dpkg.deb
echo k/numbers | cpio -o -H newc > newc.cpio
printf 'Name: k\nVersion: 1\nRelease: 1\nSummary: k\nLicense: MIT\nBuildArch: noarch\n' > k.spec
printf '%%description\nk\n%%install\nseq 3 > %%{buildroot}/numbers\n%%files\n/numbers\n' >> k.spec
rpmbuild -bb --define "_topdir $PWD" --define "_buildhost sample" k.spec
mv RPMS/noarch/*.rpm rpmbuild.rpm
"""

os.chdir(work := tempfile.mkdtemp())
weight = torch.arange(6, dtype=torch.float32).reshape(2, 3) / 4
tensors = {"weight": weight, "half": weight.half(), "brain": weight.bfloat16()}
save_file(tensors | {"steps": torch.tensor([7])}, "model.safetensors", {"note": "a sample"})
torch.save({"model": tensors | {"turned": weight.T}, "epoch": 3, "lr": 0.001}, "torch.pt")

table = pa.table({"step": [1, 2, 3], "loss": [0.5, None, 0.125], "name": ["a", "b", "a"]})
pq.write_table(table, "pyarrow.parquet")
with pa.ipc.new_file("pyarrow.arrow", table.schema) as writer:
    writer.write(table)

with h5py.File("h5py.h5", "w") as file:
    made = file.create_dataset("run/field", data=weight.numpy(), compression="gzip")
    made.attrs["unit"] = "K"
    file["names"] = ["a", "bc"]
with netCDF4.Dataset("netcdf4.nc", "w") as file:
    file.createDimension("time", 3)
    file.createVariable("heat", "f8", ("time",), zlib=True)[:] = [1.5, 2.5, 3.5]
    file.history = "a sample"

notes = PngImagePlugin.PngInfo()
notes.add_text("Software", "a sample")
Image.fromarray(np.arange(36, dtype="u1").reshape(3, 4, 3)).save("pillow.png", pnginfo=notes)

Path("m.py").write_text("def twice(n):\n    return 2.5 * n\n")
py_compile.compile("m.py", "python.pyc")
subprocess.run(["sh", "-ec", PACKAGES], check=True)
for path in Path().iterdir():
    if path.is_file() and path.stem not in ("m", "k"):
        shutil.copyfile(path, HERE / path.name)
shutil.rmtree(work)
