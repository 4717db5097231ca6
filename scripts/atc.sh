#!/usr/bin/env bash
# Finds CANN, and converts a frozen graph to an .om. It needs only bash and CANN, so you can copy it
# wherever the .pb goes. The graph's flags come from Python: it writes them into GRAPH.pb.flags.
set -euo pipefail

usage() {
  cat <<'END'
usage: atc.sh [flags]

  --model GRAPH.pb      default: saved_model/whole_graph/saved_model.pb
  --output PATH         without .om; default: output/GRAPH, output/FOLDER or output/hand_write
  --soc_version CHIP    such as Ascend310B4; default: Ascend310
  --input_shape SHAPE   such as x:1,224,224,3; default: the graph's own. -1 is the batch
  --batch SIZES         one size, or a list such as 1,4,8 for a dynamic batch
  --aipp                take uint8 pixels, and divide them by 255 on the chip
  --aipp FILE           the same, with the mean and scale in a config that `bins` wrote
  --keep_dtype FILE     the nodes to keep in float32, which `precision` lists
  --no_check            let atc try a graph with errors, or a chip name that looks wrong
  --dry_run             print the command, and stop

Any other flag goes to atc as it is. ATC_PYTHON names the Python that atc should use.
END
}

say() { printf '%s\n' "$@" >&2; }
refuse() { say "$@"; exit 2; }
sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

# ---- Flags

readonly our_graph=whole_graph/saved_model.pb
# atc's flags that name something to read, and those that name something to write.
readonly reads='^--(.*_(conf|config|file|map|bank_path)|keep_dtype|modify_mixlist|op_precision_mode|customize_dtypes|raw_ge_options|om|weight|singleop)$'
readonly writes='^--(check_report|json|.*_dir)$'

model=saved_model/$our_graph output='' soc_version=Ascend310 batch='' mode=0
input_format='' out_nodes='' input_shape='' dynamic_batch_size='' insert_op_conf='' keep_dtype=''
framework='' aipp='' aipp_config='' no_check='' dry_run=''
other_flags=()

read_flags() {
  local flag name value
  while (($#)); do
    flag=$1 name=${1%%=*} value=${1#*=}
    shift
    case $name in
      -h | --help) usage; exit ;;
      --no_check | --dry_run)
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
      --framework | --model | --output | --soc_version | --batch | --input_format | --out_nodes | \
        --input_shape | --insert_op_conf | --keep_dtype)
        [[ $value ]] || refuse "$name needs a value."
        printf -v "${name#--}" %s "$value" ;;
      --dynamic_batch_size) batch=$value ;;
      --aipp) aipp=${value:-1} ;;
      --mode) mode=$value; other_flags+=("--mode=$value") ;;
      *) other_flags+=("$name${value:+=$value}") ;;
    esac
  done

  [[ ${framework:-3} == 3 ]] || refuse "This converts TensorFlow graphs: --framework=3."
  [[ $model != -* ]] || model=./$model
  [[ $soc_version =~ ^Ascend[A-Za-z0-9_-]+$ || $python ]] ||
    refuse "'$soc_version' is not a chip name. It is Ascend, followed by the Name in npu-smi info."
  [[ $batch =~ ^([1-9][0-9]*(,[1-9][0-9]*)*)?$ ]] ||
    refuse "The batch is one size or a list, such as 1,4,8, and '$batch' is neither."
  [[ -z $aipp || -z $insert_op_conf ]] || refuse "Give --aipp or --insert_op_conf, but not both."
  if [[ $aipp && ! $aipp =~ ^(1|yes|true|on)$ ]]; then insert_op_conf=$aipp aipp=''; fi
}

choose_output() {
  local name=${model##*/}
  name=${name%.*}
  if [[ /$model == */"$our_graph" ]]; then # train's output folder gives the name
    name=$(basename "$(realpath -ms "$model/../..")")
    [[ $name != saved_model ]] || name=hand_write
  fi
  output=${output:-output/$name}
  output=${output%.om} # atc would make x.om.om
  [[ $output != */ ]] || refuse "--output names a file, such as ${output}model."
  [[ $output != -* ]] || output=./$output
  folder=$(dirname "$output") log=$output.atc.log staging=$(dirname "$output")/.${output##*/}.om.partial
}

# ---- The graph's own flags. In them, a dynamic batch is -1.

# `make atc` and `ascend-mnist atc` lend us the project's Python, and then errors in a graph stop
# us. Called directly in a checkout, we use its Python only to work out the flags.
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]-}")/..") python=${ASCEND_MNIST_PYTHON-}
if [[ -z $python && -f $checkout/cli.py && -f $checkout/.venv/run.installed ]]; then
  python=$checkout/.venv/bin/python
fi
project() { "$python" "$checkout/cli.py" "$@"; }

graph_flags() {
  local manifest file errors=stop
  file=$(dirname "$model")/../manifest.json
  [[ -z $no_check && ${ASCEND_MNIST_PYTHON-} ]] || errors=allow
  if [[ $python ]]; then
    project atc --print_flags "$model" "$soc_version" "$input_shape" "$batch" "$errors" || return
  elif [[ -f $model ]] && grep -qs "^# .* $(sha256 "$model")$" "$model.flags"; then
    cat "$model.flags"
  elif [[ -f $model ]] && grep -qs "$(sha256 "$model")" "$file"; then # formats 1 and 2 have no flags
    manifest=$(tr -d ' \r\n' <"$file")
    [[ $manifest =~ \"input\":\{[^}]*\"shape\":\[null,([0-9,]+)\] ]] || return 0
    echo "--input_shape=x_img:-1,${BASH_REMATCH[1]}"
  elif [[ -f $model && -z $framework ]]; then # with it, the flags are a whole command of check's
    say "There is no $model.flags for this graph. If it has several outputs, or its channels" \
      "first, also pass the --out_nodes or --input_format that 'ascend-mnist check' prints."
  fi
  [[ -e $model || /$model != */"$our_graph" ]] || echo --input_shape=x_img:-1,28,28,1 # a dry run
}

# Puts the user's sizes and batch into the graph's shapes. The .om follows the order of this flag,
# so it must stay in the graph's order.
merge_shapes() {
  local own given item name sizes each size=${batch:-1} merged=''
  [[ $batch != *,* ]] || size=-1
  IFS=';' read -ra given <<<"${input_shape// /}"
  IFS=';' read -ra own <<<"$1"
  for each in ${given[@]+"${given[@]}"}; do # a new name cuts the graph, so its inputs are others
    [[ ";$1" == *";${each%:*}:"* || ($1 && $python) ]] || own=("${given[@]}")
  done
  for item in ${own[@]+"${own[@]}"}; do
    name=${item%:*} sizes=''
    for each in ${given[@]+"${given[@]}"}; do
      [[ ${each%:*} != "$name" ]] || sizes=${each##*:}
    done
    if [[ $batch && ($item == *:-1* || $sizes == -1*) ]] || [[ -z $sizes && $item == *:-1* ]]; then
      sizes=$(sed -E "s/^[^,]*/$size/" <<<"${sizes:-${item##*:}}")
    fi
    merged+=${merged:+;}$name:${sizes:-${item##*:}}
  done
  [[ $merged && $merged != *:SIZES* ]] ||
    refuse "Give the shape with --input_shape, or INPUT_SHAPE= for make."
  [[ -z $batch || "${merged//;/,}," == *":$size,"* ]] ||
    refuse "The shape $merged has a fixed batch, so the batch cannot be $batch." \
      "If the graph's batch is dynamic, write -1 for it in --input_shape."
  input_shape=$merged
}

use_graph_flags() {
  local flags flag shapes=''
  flags=$(graph_flags) || exit
  while IFS= read -r flag; do
    case $flag in
      --input_format=*) input_format=${input_format:-${flag#*=}} ;;
      --out_nodes=*) out_nodes=${out_nodes:-${flag#*=}} ;;
      --input_shape=*) shapes=${flag#*=} ;;
      --aipp=*) aipp_config+=${flag#*=}$'\n' ;;
    esac
  done <<<"$flags"
  [[ -e $model || $shapes$input_shape ]] || refuse "$model is not a file."
  merge_shapes "$shapes"
  [[ -z $aipp || $aipp_config || ! -e $model ]] ||
    refuse "--aipp alone needs $model.flags, and an input of one grey or colour picture." \
      "Let 'bins --dtype uint8' write the config, and name it: --aipp FILE, or AIPP=FILE for make."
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

# CANN's devlib stands in for the driver where there is no card. No set_env.sh adds it.
add_devlib() {
  local home
  [[ ! -e /dev/davinci_manager ]] || return 0
  for home in "${1%/*}"/..{,/..} "${ASCEND_TOOLKIT_HOME-}" "${ASCEND_HOME_PATH-}"; do
    if [[ $home && -d $home/$(uname -m)-linux/devlib ]]; then
      LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$home/$(uname -m)-linux/devlib
      export LD_LIBRARY_PATH
      return
    fi
  done
}

# atc starts 8 compilers, which need more memory than a board with 8 GB or less has.
spare_memory() {
  if (($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) < 8 << 30)); then
    export TE_PARALLEL_COMPILER=${TE_PARALLEL_COMPILER:-1}
    export MAX_COMPILE_CORE_NUMBER=${MAX_COMPILE_CORE_NUMBER:-1}
  fi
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

# Sets atc_flags, in the order of ascend_mnist/chips/atc_flags.py, with the user's own paths.
build_command() {
  local name
  # shellcheck disable=SC2034 # the loop reads it by its name
  [[ $batch != *,* ]] || dynamic_batch_size=$batch
  [[ -z $aipp ]] || insert_op_conf=aipp.cfg
  atc_flags=(--framework=3)
  for name in model output soc_version input_format out_nodes input_shape dynamic_batch_size \
    insert_op_conf keep_dtype; do
    [[ -z ${!name} ]] || atc_flags+=("--$name=${!name}")
  done
  atc_flags+=(${other_flags[@]+"${other_flags[@]}"})
}

shown_command() {
  local word line=atc
  for word in "${atc_flags[@]}"; do
    [[ $word =~ ^[A-Za-z0-9_./:,=-]+$ ]] || word="'${word//\'/\'\\\'\'}'"
    line+=" $word"
  done
  printf '%s\n' "$line"
}

is_plain_path() { [[ $1 =~ ^[A-Za-z0-9./_-]+$ ]]; }

# atc refuses a path with a space, even behind a link, and leaves files in its working folder.
make_scratch() {
  local parent
  parent=$(cd "${TMPDIR:-/tmp}" 2>/dev/null && pwd -P) || true
  if ! is_plain_path "$parent" || [[ $parent == *.om* ]]; then parent=/tmp; fi
  scratch=$(mktemp -d "$parent/atc_XXXXXX")
  trap 'rm -rf "$scratch" "$staging"' EXIT
  mkdir "$scratch"/{in,out,bin}
}

# Prints a flag as atc must get it in the scratch folder. Its path was meant from the user's folder.
flag_in_scratch() {
  local name=${1%%=*} value=${1#*=} path
  if [[ $value == /* ]]; then path=$value; else path=$PWD/$value; fi
  if [[ $name == --model ]]; then
    path=$scratch/in/graph.pb
  elif [[ $name == --output ]]; then
    path=$scratch/out/$plain_name
  elif [[ $name == --insert_op_conf && $aipp ]]; then
    path=$scratch/in/aipp.cfg
    printf %s "$aipp_config" >"$path"
  elif [[ $name =~ $writes ]]; then
    if ! is_plain_path "$path"; then # atc does not follow the links in a path that it writes to
      ln -s "$(dirname "$path")" "$scratch/in/${name#--}" || return
      path=$scratch/in/${name#--}/$(basename "$path")
    fi
  elif [[ -e $path && ($name =~ $reads || $value == *[./]*) ]]; then
    if ! is_plain_path "$(realpath "$path")"; then
      cp -RL "$path" "$scratch/in/${name#--}" || return
      path=$scratch/in/${name#--}
    fi
  else
    printf %s "$1"
    return
  fi
  printf %s "$name=$path"
}

run_atc() (
  local atc flag library flags=()
  cp "$model" "$scratch/in/graph.pb" || exit
  library=$(dirname "$model")/graph_def_library.pbtxt
  [[ ! -f $library ]] || cp "$library" "$scratch/in/"
  for flag in "${atc_flags[@]}"; do
    flag=$(flag_in_scratch "$flag") || exit
    flags+=("$flag")
  done

  enter_cann
  atc=$(type -P atc)
  [[ $atc == /* ]] || atc=$PWD/$atc
  add_devlib "$atc"
  spare_memory
  PATH=$(without_virtual_environments "$PATH")
  [[ -z ${PYTHONPATH-} ]] || PYTHONPATH=$(without_virtual_environments "$PYTHONPATH")
  unset VIRTUAL_ENV
  if [[ ${ATC_PYTHON-} ]]; then
    [[ $ATC_PYTHON != [^/]*/* ]] || ATC_PYTHON=$PWD/$ATC_PYTHON
    printf '#!/usr/bin/env bash\nexec %q "$@"\n' "$ATC_PYTHON" >"$scratch/bin/python3"
    chmod +x "$scratch/bin/python3"
    PATH=$scratch/bin:$PATH
  fi
  cd "$scratch" || exit
  "$atc" "${flags[@]}"
)

# atc writes its precheck's report, and any dumps of the graph, where it runs.
keep_reports() {
  local file reports=''
  for file in "$scratch"/{check_result.json,ge_proto*,ge_onnx*,pid_*}; do
    [[ -e $file ]] || continue
    reports=${reports:-$(mktemp -d "$output.atc.reports.XXXX")}
    cp -R "$file" "$reports/"
  done
  [[ -z $reports ]] || say "atc's reports are in $reports"
}

# ---- Writing. As everywhere in the project, we replace only what this command wrote.

is_our_om() { grep -qsF "\"om_sha256\": \"$(sha256 "$1")\"" "$1.json"; }
is_our_record() { grep -qs '"om_sha256": "' "$1"; }
is_our_log() { [[ $(head -c 18 "$1") == "atc --framework=3 " ]]; }

# A weight file may be replaced by its equal, or if no model but the earlier one needs it.
is_our_weight() {
  local name=weight/${1##*/} checksum records
  checksum=$(sha256 "$1")
  if [[ $checksum == "$(sha256 "$scratch/out/$name")" ]]; then return; fi
  records=$(grep -lsF "\"$name\": \"$checksum\"" "$folder"/*.om.json) || return
  [[ ${records#"$folder/${output##*/}"} =~ ^(_(linux|minios)_[a-z0-9_]+)?\.om\.json$ ]]
}

require_replaceable() {
  local path=$1 is_ours=$2
  if [[ -e $path || -L $path ]] && ! { [[ -f $path ]] && "$is_ours" "$path"; }; then
    refuse "$path is in the way, and atc.sh did not write it for this model." \
      "Move it, or choose another --output."
  fi
}

require_om_replaceable() {
  require_replaceable "$1" is_our_om
  require_replaceable "$1.json" is_our_record
}

# atc adds the host's name to a model that holds host libraries.
earlier_models() {
  local om
  for om in "$output.om" "$output"_{linux,minios}_{x86_64,aarch64}.om; do
    if [[ -f $om ]]; then printf '%s\0' "$om"; fi
  done
}

json_text() {
  local text=${1//\\/\\\\}
  printf '"%s"' "${text//\"/\\\"}"
}

# The names after the model's are those of its weight files, which --external_weight makes.
record_of() {
  local built=$1 name separator=''
  shift
  cat <<END
{
  "soc_version": "$soc_version",
  "input_shape": $(json_text "$input_shape"),
  "aipp": $([[ $insert_op_conf ]] && echo true || echo false),
  "graph_sha256": "$(sha256 "$scratch/in/graph.pb")",
  "om_sha256": "$(sha256 "$built")",
END
  printf '  "weights": {'
  for name in "$@"; do
    printf '%s\n    %s: "%s"' "$separator" "$(json_text "$name")" "$(sha256 "$scratch/out/$name")"
    separator=,
  done
  printf '\n  }\n}\n'
}

remove_unused_weights() {
  local name checksum
  while IFS='"' read -r _ name _ checksum _; do
    if [[ -f $folder/$name && $(sha256 "$folder/$name") == "$checksum" ]]; then
      grep -qsF "\"$name\"" "$folder"/*.om.json || rm "$folder/$name"
    fi
  done <<<"$1"
}

# A kill between publish's last two renames parts a model from its record.
clear_up() {
  local om
  while IFS= read -rd '' om; do
    if [[ ! -L $staging ]] && grep -qsF "$(sha256 "$om")" "$staging/${om##*/}.json"; then
      mv "$staging/${om##*/}.json" "$om.json"
    fi
  done < <(earlier_models)
  rm -rf "$staging"
}

publish() {
  local built=$1 om earlier name old_weights='' weights=()
  om=$output${built#"$scratch/out/$plain_name"}
  require_om_replaceable "$om"
  for name in "$scratch"/out/weight/*; do
    [[ -f $name ]] || continue
    name=${name#"$scratch/out/"}
    require_replaceable "$folder/$name" is_our_weight
    weights+=("$name")
  done

  # Copy first, so that a full disk leaves the earlier model whole.
  mkdir "$staging"
  cp -R "$scratch/out/." "$staging"
  record_of "$built" ${weights[@]+"${weights[@]}"} >"$staging/${om##*/}.json"
  trap '' INT TERM # a model and its record must not be parted
  while IFS= read -rd '' earlier; do
    is_our_om "$earlier" || continue
    old_weights+=$(grep '^ *"weight/' "$earlier.json" || true)$'\n'
    [[ $earlier == "$om" ]] || rm "$earlier" "$earlier.json"
  done < <(earlier_models)
  for name in ${weights[@]+"${weights[@]}"}; do
    mkdir -p "$folder/weight"
    mv "$staging/$name" "$folder/$name"
  done
  mv "$staging/${built##*/}" "$om"
  mv "$staging/${om##*/}.json" "$om.json"
  remove_unused_weights "$old_weights"
  echo "Wrote $om for $soc_version"
  ((${#weights[@]} == 0)) || echo "It loads only with $folder/weight beside it."
}

fail() {
  local earlier
  say "$@"
  while IFS= read -rd '' earlier; do
    say "$earlier is the old one, from an earlier run."
  done < <(earlier_models)
  exit 1
}

convert() {
  local status=0 built
  plain_name=$(basename "$output" | tr -c 'A-Za-z0-9_\n-' _)
  mkdir -p "$folder"
  make_scratch
  say "Converting $model for $soc_version"
  [[ -z $aipp ]] || say "The chip will divide pixels by 255. For another scale, name bins' config."
  shown_command >"$log"
  run_atc 2>&1 | tee -a "$log" >&2 || status=$?
  keep_reports

  built=("$scratch"/out/*.om)
  if ((status)); then
    if [[ $python ]]; then project explain "$log" --origin=atc "--graph=$model" >&2 || true; fi
    fail "atc failed with status $status. Its log is $log"
  elif [[ $mode != 0 ]]; then
    echo "atc ran with --mode=$mode, which writes no .om."
  elif [[ -s ${built[0]} ]]; then
    publish "${built[0]}"
  else
    fail "atc reported success, but wrote no .om. Its log is $log"
  fi
}

main() {
  read_flags "$@"
  choose_output
  use_graph_flags
  build_command
  if [[ $dry_run ]]; then
    shown_command
    [[ -z $aipp ]] || say "where aipp.cfg holds:" "$aipp_config"
    [[ -f $model ]] || say "$model does not exist yet."
    return
  fi
  (enter_cann) 2>/dev/null || fail "There is no atc on PATH, and no CANN at:" "${places[@]/#/  }" \
    "Install Huawei's CANN toolkit (from 8.5 on, also the chip's ops package). It needs no card." \
    "If it is elsewhere, source its set_env.sh, or set ASCEND_HOME_PATH. The command would be:" \
    "  $(shown_command)"
  [[ -f $model ]] || refuse "$model is not a file. To write our frozen graph, run: make export"
  [[ -z $keep_dtype || -f $keep_dtype ]] || refuse "$keep_dtype is not a file."
  [[ -z $insert_op_conf || $aipp || -f $insert_op_conf ]] || refuse "$insert_op_conf is not a file."
  clear_up
  require_om_replaceable "$output.om"
  require_replaceable "$log" is_our_log
  convert
}

# Sourced, it only defines its functions.
if [[ ${BASH_SOURCE[0]:-$0} == "$0" ]]; then main "$@"; fi
