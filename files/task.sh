#!/bin/sh
# task.sh TASK MODULE_VERSION: finds the executable as the Ruby shim does, and lets it run a Bolt task.
platform=$(uname -s)-$(uname -m)
platform=${platform#Linux-}
bundled=$(dirname "$0")/tautline-$platform
[ -f "$bundled" ] || bundled=$(dirname "$0")/tautline

if [ -n "${TAUTLINE_BIN:-}" ]; then
  set -- "$1" "$2" "$TAUTLINE_BIN"
else
  # Bolt uploads the module's files without their run bits.
  [ ! -f "$bundled" ] || [ -x "$bundled" ] || chmod u+x "$bundled"
  set -- "$1" "$2" /usr/bin/tautline /usr/local/bin/tautline "$(command -v tautline)" "$bundled"
fi

task=$1 version=$2
shift 2
for executable; do
  [ ! -f "$executable" ] || [ ! -x "$executable" ] || exec "$executable" task "$task" --module-version "$version"
done
case ${TAUTLINE_BIN:+chosen}$platform in
  chosen* | x86_64 | aarch64) advice='Install it, or check TAUTLINE_BIN.' ;;
  *) advice="Releases are built for Linux on x86_64 and aarch64, and this is $platform: build it with cargo install." ;;
esac
printf '{"_error": {"kind": "tautline/not-installed", "details": {},
  "msg": "The tautline executable was not found. %s"}}\n' "$advice"
exit 1
