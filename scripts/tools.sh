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

# install_programs PACKAGE... prints a folder of conda-forge's builds. It fails if there is no micromamba.
install_programs() {
  local folder=$tools/programs
  if [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]]; then
    command -v micromamba >/dev/null || return
    echo "Installing $* in $folder" >&2
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >&2 || return
    echo "$*" >"$folder/installed"
  fi
  echo "$folder/bin"
}

provide_postgres() {
  local pg_ctl
  pg_ctl=$(printf '%s\n' /usr/lib/postgresql/*/bin/pg_ctl | sort -V | tail -n 1)
  [[ -x $pg_ctl ]] || pg_ctl=$(command -v pg_ctl) || return
  export APPORTION_TEST_POSTGRES=${pg_ctl%/*}
}

provide_kubernetes_and_compose() {
  local programs
  programs=$(install_programs kubernetes-{server,client,node,helm} etcd docker-compose) || return
  export APPORTION_TEST_KUBERNETES=$programs APPORTION_TEST_COMPOSE=$programs/docker-compose
}

# Root with debootstrap makes a base image of its own, and so needs no registry.
provide_docker() {
  docker info >/dev/null 2>&1 || return
  export APPORTION_TEST_DOCKER_BASE=debian:bookworm-slim
  if ((EUID == 0)) && command -v debootstrap >/dev/null; then
    "$root/scripts/base-image" >/dev/null || exit
    APPORTION_TEST_DOCKER_BASE=apportion-base
  fi
}

# Tells the tests and benchmarks where the real things are.
provide_real_things() {
  APPORTION_TEST_SPARK_4=$(install_spark "$spark4")
  APPORTION_TEST_SPARK_3=$(install_spark "$spark3")
  install_connect_client
  install_python examples grpcio grpcio-tools
  export APPORTION_TEST_SPARK_4 APPORTION_TEST_SPARK_3 APPORTION_TEST_PYTHON=$tools/examples/bin/python
  provide_postgres || echo "PostgreSQL is not installed, so its tests will be skipped." >&2
  provide_docker || echo "No Docker engine answers, so its tests will be skipped." >&2
  provide_kubernetes_and_compose || echo "Without micromamba, the tests of Kubernetes and Compose will be skipped." >&2
}
