# shellcheck shell=bash
# Fetches and builds what the suites run. All of it goes to a cache outside the repository.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ringmq-interop
# Short-lived JVMs on few cores: start fast and stay small.
lean_jvm=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms64m -Xmx512m -Xss512k)

need() { # COMMAND DEBIAN-PACKAGE
  command -v "$1" >/dev/null || install_package "$2"
}

install_package() {
  apt-get update -q
  apt-get install -qy "$1"
}

# Prints the path of a cache entry, whose name changes with the files that it is made from.
entry() { # NAME SOURCE...
  local digest
  digest=$(find "${@:2}" -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
  echo "$cache/$1-${digest:0:16}"
}

# Has `COMMAND... DIRECTORY` fill an entry, unless that is done, and removes the entry's versions of past days.
fill() { # ENTRY COMMAND...
  local directory=$1
  [[ ! -e $directory/complete ]] || return 0
  local name=${directory##*/}
  echo "Preparing ${name%-*}" >&2
  mkdir -p "$cache"
  find "$cache" -maxdepth 1 -name "${name%-*}-*" \( -mtime +0 -o -name "$name" \) -exec rm -rf {} +
  mkdir "$directory"
  "${@:2}" "$directory"
  touch "$directory/complete"
}

jars_entry() { entry "jars-$1" interop/java/pom.xml; }

fetch_jars() { # PROFILE...
  need javac default-jdk-headless
  need mvn maven
  local profile
  for profile; do fill "$(jars_entry "$profile")" copy_jars "$profile"; done
}

copy_jars() { # PROFILE DIRECTORY
  MAVEN_OPTS="${lean_jvm[*]} ${MAVEN_OPTS:-}" mvn --quiet --batch-mode --file interop/java/pom.xml -P "$1" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$2/lib" >"$2/log" 2>&1 ||
    { cat "$2/log" >&2; return 1; }
}

jars() { echo "$(jars_entry "$1")/lib/*"; }

# The source folders that are compiled against each profile's client.
declare -A java_sources=(
  [client4]="interop/java/base interop/java/common interop/java/v4"
  [client5]="interop/java/base interop/java/common interop/java/v5"
  [spring]="interop/java/base interop/java/spring"
)

classes_entry() { # PROFILE
  local sources
  read -ra sources <<<"${java_sources[$1]}"
  entry "classes-$1" interop/java/pom.xml "${sources[@]}"
}

build_java() { # PROFILE
  fetch_jars junit "$1"
  fill "$(classes_entry "$1")" compile_java "$1"
}

# The two lints that are off judge RocketMQ's jars, not these sources.
compile_java() { # PROFILE DIRECTORY
  local sources
  read -ra sources <<<"${java_sources[$1]}"
  find "${sources[@]}" -name '*.java' -print0 | xargs -0 javac "${lean_jvm[@]/#/-J}" --release 17 -encoding UTF-8 \
    -proc:none -Xlint:all,-path,-classfile -Werror -cp "$(jars junit):$(jars "$1")" -d "$2"
}

go_entry() { entry go interop/go; }

build_go() {
  need go golang-go
  fill "$(go_entry)" compile_go
}

compile_go() { go -C interop/go test -c -vet=off -o "$1/scenarios"; }

python_entry() { entry python interop/python/requirements.txt; }

fetch_python() {
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv
  fill "$(python_entry)" make_venv
}

make_venv() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement interop/python/requirements.txt
}

build_ringmq() {
  if [[ -z ${RINGMQ:-} ]]; then
    cargo build --quiet --bin ringmq
    RINGMQ=${CARGO_TARGET_DIR:-target}/debug/ringmq
  fi
  RINGMQ=$(realpath -e "$RINGMQ")
  export RINGMQ
}
