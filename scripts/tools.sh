# Set-up that the scripts share. Everything is installed under .tools, which git ignores.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
target=${CARGO_TARGET_DIR:-$root/target}
spark4=4.3.0
spark3=3.5.10

# Names everything that is missing, not only the first.
require_tools() {
  local missing=() java_bin=${JAVA_HOME:+$JAVA_HOME/bin/} version
  [[ $(uname) == Linux ]] || missing+=("Linux")
  command -v cargo >/dev/null || missing+=("Rust 1.94 or later (cargo)")
  command -v cc >/dev/null || missing+=("a C compiler (cc)")
  version=$("${java_bin}javac" -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p') || true
  ((${version:-0} >= 17)) || missing+=("a JDK, 17 or later (javac)")
  python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    missing+=("Python 3.10 or later, with its venv module (python3)")
  if ((${#missing[@]})); then
    printf 'missing: %s\n' "${missing[@]}" >&2
    exit 1
  fi
}

# install_python NAME PACKAGE... makes a private environment in .tools/NAME.
install_python() {
  local folder=$tools/$1
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) == "$*" ]] && return
  echo "Installing $* in $folder" >&2
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
  echo "$*" >"$folder/installed"
}

# install_spark VERSION prints the SPARK_HOME of a private PySpark.
install_spark() {
  install_python "spark-$1" "pyspark==$1" || exit
  "$tools/spark-$1/bin/python" -c 'import pyspark; print(pyspark.__path__[0])'
}

# The test of Spark Connect needs its client's libraries.
install_connect_client() {
  "$tools/spark-$spark4/bin/python" -c 'import grpc' 2>/dev/null ||
    "$tools/spark-$spark4/bin/pip" install --quiet --disable-pip-version-check "pyspark[connect]==$spark4"
}

start_postgres() {
  local bin as_owner=()
  bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
  [[ -x $bin/initdb ]] || bin=$(dirname "$(command -v initdb || echo /missing/initdb)")
  if [[ ! -x $bin/initdb ]]; then
    echo "PostgreSQL's initdb is not installed, so its tests will be skipped." >&2
    return
  fi
  postgres_data=$(mktemp -d)
  if ((EUID == 0)); then # PostgreSQL refuses to run as root.
    chown nobody "$postgres_data"
    as_owner=(runuser -u nobody --)
  fi
  pg_ctl=(env -C / "${as_owner[@]}" "$bin/pg_ctl" --silent --pgdata "$postgres_data/data")
  trap '"${pg_ctl[@]}" stop --mode immediate; rm -rf "$postgres_data"' EXIT
  "${pg_ctl[@]}" init --options '--username apportion --auth trust --encoding UTF8 --no-locale --no-sync' >/dev/null
  # It listens only on a socket in its own private folder.
  "${pg_ctl[@]}" start --log "$postgres_data/log" --options "-c listen_addresses= -k $postgres_data"
  export APPORTION_TEST_POSTGRES="postgres://apportion@localhost/postgres?host=$postgres_data"
}

# Tells the tests and benchmarks where real Spark and PostgreSQL are.
provide_real_things() {
  APPORTION_TEST_SPARK_4=$(install_spark "$spark4")
  APPORTION_TEST_SPARK_3=$(install_spark "$spark3")
  export APPORTION_TEST_SPARK_4 APPORTION_TEST_SPARK_3
  install_connect_client
  start_postgres
}
