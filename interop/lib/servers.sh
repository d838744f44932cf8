# shellcheck shell=bash disable=SC2154 # tools.sh sets lean_jvm.
# Starts servers inside a suite's namespaces, on the default ports. Their files go to $INTEROP_DIR.

namesrv=127.0.0.1:9876
# Level 2 is told apart from level 1, retries (from level 3) are quick, and the last level outlasts a run.
delay_levels="1s 3s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1h"

# Every JVM has a name server, or it would look one up on the internet, and a home directory for its logs.
jvm() { # NAME JAVA-ARGUMENT...
  local home=$INTEROP_DIR/$1
  mkdir -p "$home/conf"
  echo '<configuration/>' >"$home/conf/logback_tools.xml" # mqadmin 4 does not start without it.
  nice -n "${niceness:-0}" env --chdir "$home" ROCKETMQ_HOME="$home" java "${lean_jvm[@]}" -Duser.home="$home" \
    -Djava.io.tmpdir="$home" -Dfile.encoding=UTF-8 -Drocketmq.namesrv.addr="$namesrv" \
    -Djava.net.preferIPv4Stack=true --add-opens java.base/java.nio=ALL-UNNAMED \
    --add-exports java.base/sun.nio.ch=ALL-UNNAMED "${@:2}"
}

# Runs a server in the background, and waits until it prints READY-TEXT.
start() { # NAME READY-TEXT COMMAND...
  local log=$INTEROP_DIR/$1.log deadline=$((SECONDS + 120))
  : >"$log"
  "${@:3}" >>"$log" 2>&1 &
  until grep -q "$2" "$log"; do
    if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
      cat "$log"
      echo "$1 did not start"
      return 1
    fi
    sleep 0.1
  done
}

start_ringmq() { # NAME FLAG...
  start "$1" 'ringmq ready' "$RINGMQ" serve --data-dir "$INTEROP_DIR/$1" --shards 3 --segment-size 64MiB \
    --memory 256MiB --delay-levels "$delay_levels" --transaction-timeout 1s --transaction-check-interval 1s "${@:2}"
}

start_rocketmq_namesrv() {
  echo orderMessageEnable=true >"$INTEROP_DIR/namesrv.conf"
  start namesrv 'boot success' jvm namesrv -cp "$(jars server)" \
    -Drmq.logback.configurationFile=rmq.namesrv.logback.xml org.apache.rocketmq.namesrv.NamesrvStartup \
    -c "$INTEROP_DIR/namesrv.conf"
}

start_rocketmq_broker() { # KEY=VALUE...
  local settings=$INTEROP_DIR/broker.conf
  {
    cat interop/broker.conf
    printf '%s\n' "storePathRootDir=$INTEROP_DIR/store" "messageDelayLevel=$delay_levels" "$@"
  } >"$settings"
  start broker 'boot success' jvm broker -cp "$(jars server)" \
    -Drmq.logback.configurationFile=rmq.broker.logback.xml org.apache.rocketmq.broker.BrokerStartup -c "$settings"
}

start_broker_under_test() {
  if [[ $INTEROP_BROKER == ringmq ]]; then
    start_ringmq ringmq
  else
    start_rocketmq_namesrv
    start_rocketmq_broker "namesrvAddr=$namesrv"
  fi
}

start_proxy() {
  start proxy 'startup successfully' jvm proxy -cp "$(jars proxy)" \
    -Drmq.logback.configurationFile=rmq.proxy.logback.xml org.apache.rocketmq.proxy.ProxyStartup \
    -pm cluster -n "$namesrv" -pc "$PWD/interop/proxy.json"
}
