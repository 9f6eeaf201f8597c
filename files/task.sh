#!/bin/sh
# task.sh TASK MODULE_VERSION: finds the executable as the Ruby shim does, and lets it run a Bolt task.
bundled=$(dirname "$0")/tautline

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
echo '{"_error": {"kind": "tautline/not-installed", "details": {},
  "msg": "The tautline executable was not found. Install it, or check TAUTLINE_BIN."}}'
exit 1
