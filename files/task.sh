#!/bin/sh
# task.sh TASK MODULE_VERSION: finds the executable as the Ruby shim does, and lets it run a Bolt task.
# The task `probe` only says whether one is installed.
task=$1 version=$2
platform=$(uname -s)-$(uname -m)
platform=${platform#Linux-}
bundled=$(dirname "$0")/tautline-$platform
[ -f "$bundled" ] || bundled=$(dirname "$0")/tautline

first_executable() {
  for path; do
    [ -f "$path" ] && [ -s "$path" ] && [ -x "$path" ] && printf %s "$path" && return
  done
}

if [ -n "${TAUTLINE_BIN:-}" ]; then
  executable=$(first_executable "$TAUTLINE_BIN")
else
  executable=$(first_executable /usr/bin/tautline /usr/local/bin/tautline "$(command -v tautline)")
fi

if [ "$task" = probe ]; then
  installed=false
  [ -z "$executable" ] || installed=true
  printf '{"installed": %s, "platform": "%s"}\n' "$installed" "$platform"
  exit
fi

if [ -z "$executable${TAUTLINE_BIN:-}" ] && [ -f "$bundled" ]; then
  # Bolt uploads the module's files without their run bits.
  [ -x "$bundled" ] || chmod u+x "$bundled"
  executable=$(first_executable "$bundled")
fi
[ -z "$executable" ] || exec "$executable" task "$task" --module-version "$version"

case ${TAUTLINE_BIN:+chosen}$platform in
  chosen*) advice='TAUTLINE_BIN names no executable file.' ;;
  x86_64 | aarch64)
    advice="Install its .deb or RPM on the host. Bolt uploaded none for $platform: the module from the Forge or Git"
    advice="$advice holds none, and a target with the feature 'tautline' gets none."
    ;;
  *) advice="Releases are built for Linux on x86_64 and aarch64, and this is $platform: build it with cargo install." ;;
esac
printf '{"_error": {"kind": "tautline/not-installed", "details": {},
  "msg": "The tautline executable was not found. %s"}}\n' "$advice"
exit 1
