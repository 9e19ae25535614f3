# shellcheck shell=bash
# Sourced by the scripts that run tests and linters. `stage NAME COMMAND...` runs a command, prints how long it took, and
# returns its status. The outermost script prints every stage's time again when it ends.

stage_line() { printf '%3d:%02d  %s\n' $(($1 / 60)) $(($1 % 60)) "$2"; }

stage() {
  local name=$1 start=$SECONDS result=0
  shift
  echo "==== $name"
  "$@" || result=$?
  ((result == 0)) || name+=" FAILED"
  stage_line $((SECONDS - start)) "$name" | tee --append "$HONE_STAGE_LOG"
  return $result
}

# A script that sets an EXIT trap of its own calls this from it.
print_stages() {
  [[ $owns_stage_log ]] || return 0
  printf '\n==== Minutes and seconds of each stage\n'
  cat "$HONE_STAGE_LOG"
  stage_line $SECONDS "in all"
  rm "$HONE_STAGE_LOG"
}

owns_stage_log=
if [[ -z ${HONE_STAGE_LOG:-} ]]; then
  owns_stage_log=yes
  HONE_STAGE_LOG=$(mktemp)
  export HONE_STAGE_LOG
fi
trap print_stages EXIT
