# shellcheck shell=bash
# Timing for the parts of scripts/bench that are written in shell.

# record FILE COMMAND...: adds the command's microseconds to the file.
record() {
  local start=${EPOCHREALTIME/[.,]/}
  "${@:2}" >/dev/null || die "${1##*/} failed, or changed something"
  echo $((${EPOCHREALTIME/[.,]/} - start)) >>"$1"
}

median() { sort -n "$1" | awk '{ times[NR] = $1 } END { print times[int(NR / 2) + 1] }'; }

# compare TITLE FILE FILE: prints the medians, each under its file's name, and their ratio.
compare() {
  awk -v title="$1" -v us="${2##*/}" -v them="${3##*/}" -v ours="$(median "$2")" -v theirs="$(median "$3")" 'BEGIN {
    printf "%s: %s %.3f s, %s %.3f s, ratio %.2f\n", title, us, ours / 1e6, them, theirs / 1e6, ours / theirs }'
}
