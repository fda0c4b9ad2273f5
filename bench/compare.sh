# shellcheck shell=bash
# Prints the rows of a table that compares us with a baseline. Each row has the medians of $rounds runs of
# each, which alternate. A missed target sets $missed.
# shellcheck disable=SC2034
shopt -s inherit_errexit
rounds=5 missed=0

# usage: heading BASELINE OURS
heading() { printf '%-18s%10s%10s %-6s%8s  target\n' work "$1" "$2" '' ratio; }

median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

# usage: compare WORK UNIT BASELINE OURS [TARGET]   where the target is a test of the ratio, such as '>= 4'
compare() {
  local baseline=() ours=() ratios=() verdict=''
  while ((${#ratios[@]} < rounds)); do
    baseline+=("$($3)") ours+=("$($4)")
    ratios+=("$(awk "BEGIN { print ${ours[-1]} / ${baseline[-1]} }")")
  done
  local ratio
  ratio=$(median "${ratios[@]}")
  if [[ ${5:-} ]]; then
    verdict=met
    awk "BEGIN { exit !($ratio $5) }" || verdict=MISSED missed=1
  fi
  printf '%-18s%10.3f%10.3f %-6s%8.3f  %-9s %s\n' "$1" "$(median "${baseline[@]}")" "$(median "${ours[@]}")" \
    "$2" "$ratio" "${5:-}" "$verdict"
}
