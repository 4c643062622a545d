#!/bin/sh
# Builds FOLDER/git.exe from Debian's source, since no registry at hand has Git for Windows.
# Usage: build-git.sh FOLDER. It needs MinGW and libz-mingw-w64-dev.
set -eu
mkdir -p "$1"
top=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A list of sources of its own, so that the machine's stays as it is.
mkdir -p parts lists/partial headers
cat /etc/apt/sources.list /etc/apt/sources.list.d/*.list 2> /dev/null |
    sed -n 's/^deb /deb-src /p' > sources.list
cat /etc/apt/sources.list.d/*.sources 2> /dev/null |
    sed 's/^Types: deb$/Types: deb-src/' > parts/own.sources
apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts" \
        -o "Dir::State::Lists=$work/lists" -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt source --download-only git
tar xf git_*.orig.tar.xz
cd git-*/

# Git spells these as Windows does, whose file names have no case.
for name in NTSecAPI.h Psapi.h tlHelp32.h; do
    echo "#include <$(echo "$name" | tr '[:upper:]' '[:lower:]')>" > "$work/headers/$name"
done
# It looks for MSYS2's terminal by the name of a pipe, and Wine gives a pipe none.
sed -i 's/^\t\tdetect_msys_tty([0-2]);/\t\t;/' compat/winansi.c
target=x86_64-w64-mingw32
make --silent --jobs "$(nproc)" git.exe prefix=/mingw64 \
    uname_S=MINGW uname_O=MINGW uname_M=x86_64 uname_R=3 MSYSTEM=MINGW64 \
    CC=$target-gcc AR=$target-ar RC="$target-windres -O coff" CFLAGS="-w -O0 -I$work/headers" \
    NO_CURL=1 NO_EXPAT=1 NO_GETTEXT=1 NO_ICONV=1 NO_OPENSSL=1 NO_PERL=1 NO_PYTHON=1 NO_TCLTK=1 \
    NEEDS_LIBICONV= USE_GETTEXT_SCHEME= USE_LIBPCRE= USE_NED_ALLOCATOR=
cp git.exe "$($target-gcc -print-file-name=libssp-0.dll)" "/usr/$target/lib/zlib1.dll" "$top"
