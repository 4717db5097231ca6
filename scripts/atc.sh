#!/usr/bin/env bash
# Converts a frozen graph to an .om. It needs only bash and CANN: copy it wherever the .pb goes.
set -euo pipefail

usage() {
  cat <<'END'
usage: atc.sh [flags]

  --model GRAPH.pb      default: saved_model/whole_graph/saved_model.pb
  --output PATH         without .om; default: output/hand_write
  --soc_version CHIP    default: Ascend310
  --input_shape SHAPE   default: x_img:1,28,28,1
  --batch SIZES         one size, or a list such as 1,4,8 for a dynamic batch
  --aipp                take uint8 pixels, and divide them by 255 on the chip
  --no_check            let atc try a graph in which `check` finds errors
  --dry_run             print the command, and stop

Any other flag goes to atc as it is. ATC_PYTHON names the Python that atc should use.
END
}

say() { printf '%s\n' "$@" >&2; }
refuse() { say "$@"; exit 2; }

# ---- Flags

readonly our_graph=saved_model/whole_graph/saved_model.pb
model=$our_graph output=output/hand_write soc_version=Ascend310 input_shape='' batch=''
aipp='' no_check='' dry_run=''
extra=()

read_flags() {
  local flag name value
  while (($#)); do
    flag=$1 name=${1%%=*} value=${1#*=}
    shift
    case $name in
      -h | --help) usage; exit ;;
      --aipp | --no_check | --dry_run)
        [[ $flag == "$name" ]] || refuse "$name takes no value."
        printf -v "${name#--}" 1
        continue ;;
      --*) ;;
      *) refuse "$flag is not a flag. For a graph, write --model=$flag" ;;
    esac
    if [[ $flag == "$name" ]]; then
      value=''
      if (($#)) && [[ $1 != --* ]]; then value=$1; shift; fi
    fi
    case $name in
      --model | --output | --soc_version | --input_shape | --batch)
        [[ $value ]] || refuse "$name needs a value."
        printf -v "${name#--}" %s "$value" ;;
      --framework) [[ $value == 3 ]] || refuse "This converts TensorFlow graphs: --framework=3." ;;
      *) extra+=("$name${value:+=$value}") ;;
    esac
  done

  output=${output%.om} # atc would make x.om.om
  [[ $output != */ ]] || refuse "--output names a file, such as ${output}model."
  [[ $model != -* ]] || model=./$model
  [[ $output != -* ]] || output=./$output
  [[ $soc_version =~ ^[A-Za-z0-9_-]+$ ]] || refuse "'$soc_version' is not a chip, as Ascend310 is."
  [[ $batch =~ ^([1-9][0-9]*(,[1-9][0-9]*)*)?$ ]] ||
    refuse "The batch is one size or a list, such as 1,4,8, and '$batch' is neither."
}

# ---- The input

# `make atc` and `ascend-mnist atc` lend us the project's Python. We work without it.
has_project() { [[ ${ASCEND_MNIST_PYTHON-} ]]; }
project() { "$ASCEND_MNIST_PYTHON" "$(dirname "${BASH_SOURCE[0]}")/../cli.py" "$@"; }

finish_interrupted_export() {
  local ready
  ready=$(dirname "$model")/../.ascend-mnist/ready
  if [[ -d $ready ]] && has_project; then project check "$model" >/dev/null || true; fi
  [[ ! -d $ready ]] || refuse "An export was interrupted, so $model may be old. Run: make export"
}

# Sets found_shape, in which an open batch is -1.
check_graph() {
  local status=0
  found_shape=$(project check "$model" --print_input_shape "--input_shape=$input_shape") || status=$?
  if [[ $no_check && ($found_shape || $input_shape) ]]; then return; fi
  # A file that check cannot read at all is left for atc to judge, if the shape is known.
  if ((status == 0)) || [[ $status == 2 && $input_shape ]]; then return; fi
  [[ $found_shape ]] || refuse "Give the shape with --input_shape, or INPUT_SHAPE= for make."
  say "atc was not started. To let it try all the same, pass --no_check, or NO_CHECK=1 for make."
  exit 1
}

choose_input_shape() {
  local found_shape=x_img:-1,28,28,1 size=${batch:-1} first='-1'
  if has_project && [[ $model != "$our_graph" && -e $model ]]; then check_graph; fi
  if [[ $batch == *,* ]]; then
    size=-1
    extra+=("--dynamic_batch_size=$batch")
  fi
  if [[ $input_shape ]]; then
    [[ $batch ]] || return 0
    first='-?[0-9]+'
  elif [[ $batch && $found_shape != *:-1* && $found_shape != *":$batch,"* ]]; then
    refuse "$model has a fixed batch ($found_shape), so the batch cannot be $batch."
  fi
  input_shape=$(sed -E "s/:$first([,;]|$)/:$size\1/g" <<<"${input_shape:-$found_shape}")
}

aipp_config() {
  [[ $input_shape =~ ^[^\;]+:-?[0-9]+,([0-9]+),([0-9]+),1$ ]] ||
    refuse "--aipp is for one grey input. For $input_shape, pass your own --insert_op_conf."
  cat <<END
aipp_op {
  aipp_mode: static
  input_format: YUV400_U8
  csc_switch: false
  src_image_size_w: ${BASH_REMATCH[2]}
  src_image_size_h: ${BASH_REMATCH[1]}
  mean_chn_0: 0
  min_chn_0: 0.0
  var_reci_chn_0: 0.003921569
}
END
}

# ---- CANN

# Newest generation first. A set_env.sh is from 5.x on, and atc/bin/atc from 20.x.
places=()
if [[ ${ASCEND_HOME_PATH-} ]]; then
  places+=("$ASCEND_HOME_PATH"/{,cann/,ascend-toolkit/}set_env.sh)
  places+=("$(dirname "$ASCEND_HOME_PATH")/set_env.sh" "$ASCEND_HOME_PATH/atc/bin/atc")
fi
for root in "${HOME-}/Ascend" /usr/local/Ascend; do
  places+=("$root"/{cann/set_env.sh,ascend-toolkit/set_env.sh,{ascend-toolkit/latest/,}atc/bin/atc})
done

set_up_cann() {
  local root
  if [[ $1 == */set_env.sh ]]; then
    set +eu # CANN's scripts read unset variables
    # shellcheck source=/dev/null
    source "$1" >&2
    set -eu
    root=$(dirname "$1")/$(uname -m)-linux/devlib # stands in for the driver where there is no card
    [[ ! -d $root || -e /dev/davinci_manager ]] ||
      export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$root
  else
    root=${1%/atc/bin/atc}
    local packages=$root/atc/python/site-packages
    export PATH=/usr/local/python3.7.5/bin:$root/atc/ccec_compiler/bin:$root/atc/bin:$PATH
    export LD_LIBRARY_PATH=$root/atc/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export PYTHONPATH=$packages:$packages/te:$packages/topi${PYTHONPATH:+:$PYTHONPATH}
    PYTHONPATH+=:$packages/auto_tune.egg/auto_tune:$packages/schedule_search.egg
    export ASCEND_OPP_PATH=$root/opp
  fi
}

# Call it in a subshell: CANN's libraries must not reach the project's Python.
enter_cann() {
  local place
  for place in "${places[@]}"; do
    if type -P atc >/dev/null; then return; fi
    if [[ -f $place ]]; then set_up_cann "$place"; fi
  done
  type -P atc >/dev/null
}

# atc compiles kernels with the first python3 that it finds, and breaks on NumPy 2.
without_virtual_environments() {
  local entries entry kept=''
  IFS=: read -ra entries <<<"$1"
  for entry in ${entries[@]+"${entries[@]}"}; do
    [[ -f $entry/../pyvenv.cfg || -f $entry/../../../pyvenv.cfg ]] && continue
    [[ ${VIRTUAL_ENV-} && $entry == "$VIRTUAL_ENV"/* ]] || kept+=${kept:+:}$entry
  done
  printf %s "$kept"
}

# ---- Converting

shown_command() {
  local word line=atc
  for word in --framework=3 "--model=$model" "--output=$output" "--soc_version=$soc_version" \
    "--input_shape=$input_shape" ${aipp:+--insert_op_conf=aipp.cfg} ${extra[@]+"${extra[@]}"}; do
    [[ $word =~ ^[A-Za-z0-9_./:,=-]+$ ]] || word="'${word//\'/\'\\\'\'}'"
    line+=" $word"
  done
  printf '%s\n' "$line"
}

# atc refuses a path with a space, even behind a link, and litters its working folder.
make_scratch() {
  local parent
  parent=$(cd "${TMPDIR:-/tmp}" 2>/dev/null && pwd -P) || true
  [[ $parent =~ ^[A-Za-z0-9./_-]+$ && $parent != *.om* ]] || parent=/tmp
  scratch=$(mktemp -d "$parent/atc_XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  mkdir "$scratch"/{in,out,bin}
}

run_atc() (
  local atc flag name value library flags=()
  enter_cann
  atc=$(type -P atc)
  [[ $atc == /* ]] || atc=$PWD/$atc
  PATH=$(without_virtual_environments "$PATH")
  [[ -z ${PYTHONPATH-} ]] || PYTHONPATH=$(without_virtual_environments "$PYTHONPATH")
  unset VIRTUAL_ENV
  if [[ ${ATC_PYTHON-} ]]; then
    printf '#!/usr/bin/env bash\nexec %q "$@"\n' "$ATC_PYTHON" >"$scratch/bin/python3"
    chmod +x "$scratch/bin/python3"
    PATH=$scratch/bin:$PATH
  fi

  cp "$model" "$scratch/in/graph.pb" || exit
  library=$(dirname "$model")/graph_def_library.pbtxt
  [[ ! -f $library ]] || cp "$library" "$scratch/in/"
  if [[ $aipp ]]; then
    aipp_config >"$scratch/in/aipp.cfg"
    flags+=("--insert_op_conf=$scratch/in/aipp.cfg")
  fi
  for flag in ${extra[@]+"${extra[@]}"}; do # their paths were meant from the user's folder
    name=${flag%%=*} value=${flag#*=}
    if [[ $name =~ ^--(check_report|json|.*_dir)$ ]]; then
      [[ $value == /* ]] || flag=$name=$PWD/$value
    elif [[ $name =~ ^--(.*_(conf|config|file|map)|keep_dtype|modify_mixlist)$ && -f $value ]]; then
      flag=$name=$scratch/in/${name#--}
      cp -- "$value" "${flag#*=}"
    fi
    flags+=("$flag")
  done

  cd "$scratch" || exit
  "$atc" --framework=3 "--model=$scratch/in/graph.pb" "--output=$scratch/out/$plain_name" \
    "--soc_version=$soc_version" "--input_shape=$input_shape" ${flags[@]+"${flags[@]}"}
)

sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }
is_ours() { grep -qs "\"om_sha256\": \"$(sha256 "$1")\"" "$1.json"; }

# atc adds the host's name to a model that holds host libraries.
earlier_models() {
  local om
  for om in "$output.om" "$output"_{linux,minios}_{x86_64,aarch64}.om; do
    if [[ -f $om ]]; then printf '%s\0' "$om"; fi
  done
}

publish() {
  local built=$1 om earlier aside shape=${input_shape//\\/\\\\}
  om=$output${built#"$scratch/out/$plain_name"}
  cp "$built" "$om.partial" || { rm -f "$om.partial"; exit 1; }
  while IFS= read -rd '' earlier; do
    if is_ours "$earlier"; then
      [[ $earlier == "$om" ]] || rm "$earlier" "$earlier.json"
    elif [[ $earlier == "$om" ]]; then
      aside=$om
      while [[ -e $aside ]]; do aside+=.kept; done
      mv "$om" "$aside"
      say "We did not write the earlier $om, so it is kept as $aside"
    fi
  done < <(earlier_models)
  mv "$om.partial" "$om"
  cat >"$om.json" <<END
{
  "soc_version": "$soc_version",
  "input_shape": "${shape//\"/\\\"}",
  "aipp": $([[ $aipp ]] && echo true || echo false),
  "graph_sha256": "$(sha256 "$scratch/in/graph.pb")",
  "om_sha256": "$(sha256 "$om")"
}
END
  echo "Wrote $om for $soc_version"
}

fail() {
  local earlier
  say "$@"
  while IFS= read -rd '' earlier; do
    say "$earlier is the old one, from an earlier run."
  done < <(earlier_models)
  exit 1
}

main() {
  local status=0 built
  read_flags "$@"
  finish_interrupted_export
  choose_input_shape
  [[ -z $aipp ]] || aipp_config >/dev/null
  if [[ $dry_run ]]; then
    shown_command
    [[ -z $aipp ]] || say "where aipp.cfg holds:" "$(aipp_config)"
    [[ -f $model ]] || say "$model does not exist yet."
    return
  fi
  (enter_cann) 2>/dev/null || fail "There is no atc on PATH, and no CANN at:" "${places[@]/#/  }" \
    "Install Huawei's CANN toolkit (from 8.5 on, also the chip's ops package). It needs no card." \
    "If it is elsewhere, source its set_env.sh, or set ASCEND_HOME_PATH. The command would be:" \
    "  $(shown_command)"
  [[ -f $model ]] || refuse "$model is not a file. To write our frozen graph, run: make export"

  log=$output.atc.log
  plain_name=$(basename "$output" | tr -c 'A-Za-z0-9_\n-' _)
  mkdir -p "$(dirname "$output")"
  make_scratch
  say "Converting $model for $soc_version"
  shown_command >"$log"
  run_atc 2>&1 | tee -a "$log" >&2 || status=$?

  built=("$scratch"/out/*.om)
  if ((status)); then
    if has_project; then project explain "$log" "--graph=$model" >&2 || true; fi
    fail "atc failed with status $status. Its log is $log"
  fi
  [[ -s ${built[0]} ]] || fail "atc reported success, but wrote no .om. Its log is $log"
  publish "${built[0]}"
}

main "$@"
