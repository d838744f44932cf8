# shellcheck shell=bash disable=SC2034,SC2154 # These files share their variables.
# What each suite needs, and how it runs. `suite_NAME SCENARIO` ends its output with a line that sums it up.

# The longest come first, so that the last to start ends soon.
suites=(migration proxy java5 java4 mqadmin5 mqadmin4 go spring crossing lint)
# These make no sense with RocketMQ as the broker under test.
ringmq_suites=(migration crossing lint)

prepare() { # SUITE
  case $1 in
  java5 | mqadmin5 | crossing) build_java client5 ;;
  java4 | mqadmin4) build_java client4 ;;
  spring) build_java spring ;;
  go) build_go ;;
  proxy) fetch_jars proxy; build_java client5; fetch_python ;;
  migration) fetch_jars server; build_java client5; build_ringmq ;;
  lint) fetch_jars checkstyle; build_go; fetch_python; return ;;
  esac
  if [[ $INTEROP_BROKER == ringmq ]]; then build_ringmq; else fetch_jars server; fi
}

client_jvm() { # PROFILE CLASS ARGUMENT...
  # The kernel shares time by thread, so the clients' hundreds would starve ringmq's few.
  local niceness=0
  [[ $INTEROP_BROKER != ringmq ]] || niceness=10
  jvm client -cp "$(classes_entry "$1"):$(jars junit):$(jars "$1")" "@$PWD/interop/java/client.options" "${@:2}"
}

junit() { # PROFILE PACKAGE SCENARIO
  client_jvm "$1" interop.base.Runner "interop.$2" "$3"
}

mqadmin_scenarios() { # PROFILE SCENARIO
  # Its queries save bodies under this fixed path.
  mkdir -p /tmp/rocketmq
  mount -t tmpfs tmpfs /tmp/rocketmq
  start_broker_under_test
  junit "$1" mqadmin "$2"
}

suite_java5() { start_broker_under_test; junit client5 applications "$1"; }
suite_java4() { start_broker_under_test; junit client4 applications "$1"; }
suite_mqadmin5() { mqadmin_scenarios client5 "$1"; }
suite_mqadmin4() { mqadmin_scenarios client4 "$1"; }
suite_spring() { start_broker_under_test; junit spring spring "$1"; }
suite_crossing() { start_broker_under_test; junit client5 crossing "$1"; }

suite_go() {
  start_broker_under_test
  local log=$INTEROP_DIR/go.log status=0
  HOME=$INTEROP_DIR "$(go_entry)/scenarios" -test.v -test.parallel 16 -test.timeout 5m -test.run "$1" 2>&1 |
    tee "$log" || status=$?
  echo "$(grep -c '^--- PASS' "$log") passed, $(grep -c '^--- FAIL' "$log") failed"
  ((status == 0)) && grep -q '^--- PASS' "$log"
}

suite_proxy() {
  start_broker_under_test
  client_jvm client5 interop.support.Mqadmin <interop/python/topics.mqadmin
  start_proxy
  HOME=$INTEROP_DIR PYTHONDONTWRITEBYTECODE=1 "$(python_entry)/bin/pytest" --quiet --durations 0 -k "$1" interop/python
}

# The real broker registers with both kinds of name server, and so does ringmq.
suite_migration() {
  local ringmq_namesrv=127.0.0.1:9877
  start ringmq-namesrv 'ready' "$RINGMQ" namesrv --listen "$ringmq_namesrv"
  start_rocketmq_namesrv
  # Level 17 is long enough for the check to find a message in it, and short enough to wait for.
  start_rocketmq_broker "namesrvAddr=$namesrv;$ringmq_namesrv" "messageDelayLevel=${delay_levels% 1s 1h} 10s 1h" \
    transactionCheckMax=9
  start_ringmq ringmq --remoting 127.0.0.1:20911 --namesrv "$namesrv,$ringmq_namesrv" --broker-name ringmq-a
  INTEROP_LEFTOVERS=$PWD/scripts/rocketmq-leftovers INTEROP_ROCKETMQ_HOME=$(jars_entry server) \
    junit client5 migration "$1"
}

# javac has linted the Java sources in compiling them.
suite_lint() {
  local python
  python=$(python_entry)/bin
  jvm checkstyle -cp "$(jars checkstyle)" com.puppycrawl.tools.checkstyle.Main \
    -c "$PWD/interop/java/checkstyle.xml" "$PWD/interop/java"
  go -C interop/go vet
  diff /dev/null <(gofmt -d interop/go)
  "$python/ruff" check --no-cache interop/python
  "$python/ruff" format --no-cache --diff interop/python
  "$python/mypy" --config-file interop/python/pyproject.toml --cache-dir "$cache/mypy" interop/python
  echo "Checkstyle, go vet, gofmt, ruff and mypy"
}
