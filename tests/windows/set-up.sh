#!/bin/sh
# Makes FOLDER/python, which runs Windows Python with this checkout under Wine.
# Usage: set-up.sh FOLDER. It needs micromamba, and Debian's wine, wine64 and MinGW.
set -eu
mkdir -p "$1"
top=$(cd "$1" && pwd)
project=$(cd "$(dirname "$0")/../.." && pwd)
site=$top/conda/Lib/site-packages

[ -f "$top/conda/python.exe" ] || micromamba create --yes --quiet --prefix "$top/conda" \
    --platform win-64 --override-channels --channel conda-forge python=3.12
# pip would read each marker for Linux, so they are taken off.
sed -nE '/^dependencies/,/^]/ { /inotify/d; s/^  "([^;"]*).*/\1/p }' "$project/pyproject.toml" \
    > "$top/requirements"
"${PYTHON:-python3}" -m pip install --quiet --no-compile --upgrade --target "$site" \
    --platform win_amd64 --python-version 3.12 --only-binary :all: \
    --requirement "$top/requirements" colorama pytest pytest-timeout
# Python's `platform` asks through this, which crashes Wine 8, and can do without it.
rm -f "$top/conda/DLLs/_wmi.pyd"
printf 'Z:%s\n' "$project" > "$site/ledgerd.pth"

# NumPy needs Microsoft's ucrtbase, which conda has. The debugger would turn a crash into exit 0.
# The last two keep Wine from looking for this machine's printers and system bus.
cat > "$top/variables" <<END
export WINEPREFIX='$top/prefix' WINEDEBUG=-all WINEPATH='Z:$top/conda;Z:$top/git' LANG=C.UTF-8
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=d'
export CUPS_SERVER='$top/absent' DBUS_SYSTEM_BUS_ADDRESS='unix:path=$top/absent'
END
# shellcheck source=/dev/null
. "$top/variables"
HOME=$top wine winecfg -v win10 < /dev/null > "$top/wine.log" 2>&1
wineserver -w

# Wheels that are written in Rust ask for this function, which Wine has only from version 8.9 on.
x86_64-w64-mingw32-gcc -shared -s -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
    -x c - -lbcrypt <<'END'
#include <windows.h>
#include <bcrypt.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) {
    return !BCryptGenRandom(NULL, bytes, count, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
}
END

printf '#!/bin/sh\n. %s\nexec wine %s "$@"\n' "'$top/variables'" "'$top/conda/python.exe'" \
    > "$top/python"
chmod +x "$top/python"
