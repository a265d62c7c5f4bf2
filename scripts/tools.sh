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
  command -v cargo >/dev/null || missing+=("Rust 1.100 or later (cargo)")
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

# add_to_spark VERSION MODULE PACKAGE... installs the packages beside that PySpark, unless the module is there.
add_to_spark() {
  "$tools/spark-$1/bin/python" -c "import $2" 2>/dev/null ||
    "$tools/spark-$1/bin/pip" install --quiet --disable-pip-version-check "${@:3}"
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

provide_programs() {
  local programs
  programs=$(install_programs kubernetes-{server,client,node,helm} etcd docker-compose buf grpcurl cargo-deny krb5) || return
  export APPORTION_TEST_PROGRAMS=$programs
}

# Debian's package is only unpacked, since installing it would start a server.
provide_promtool() {
  local folder=$tools/prometheus promtool
  if ! promtool=$(command -v promtool || command -v "$folder/usr/bin/promtool"); then
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus 2>/dev/null && dpkg --extract ./*.deb .) || return
    promtool=$(command -v "$folder/usr/bin/promtool") || return
  fi
  export APPORTION_TEST_PROMTOOL=$promtool
}

provide_chromium() {
  local chromium
  chromium=$(command -v chromium || command -v google-chrome) || return
  export APPORTION_TEST_CHROMIUM=$chromium
}

has_image() {
  docker image inspect "$1" >/dev/null 2>&1
}

# Finds a base image. Root with debootstrap makes one of its own, and so needs no registry.
provide_docker() {
  local debian=debian:bookworm-slim
  docker info >/dev/null 2>&1 || return
  if ((EUID == 0)) && command -v debootstrap >/dev/null; then
    "$root/scripts/base-image" >/dev/null || true
  fi
  if has_image apportion-base; then
    export APPORTION_TEST_DOCKER_BASE=apportion-base
  elif has_image "$debian" || timeout 300 docker pull --quiet "$debian" >/dev/null; then
    export APPORTION_TEST_DOCKER_BASE=$debian
  else
    echo "Docker cannot pull $debian. Without a registry, scripts/base-image makes an image; it needs root and debootstrap." >&2
    return 1
  fi
}

# Tells the tests and benchmarks where the real things are.
provide_real_things() {
  APPORTION_TEST_SPARK_4=$(install_spark "$spark4")
  APPORTION_TEST_SPARK_3=$(install_spark "$spark3")
  add_to_spark "$spark4" grpc "pyspark[connect]==$spark4"
  # Spark 3.5 needs NumPy 1, which later releases of these two refuse.
  add_to_spark "$spark3" pyarrow "pyspark[sql]==$spark3" 'pyarrow<21' 'pandas<3'
  install_python examples grpcio grpcio-tools playwright
  install_python tpch tpchgen-cli duckdb
  export APPORTION_TEST_TPCH=$tools/tpch/bin
  export APPORTION_TEST_SPARK_4 APPORTION_TEST_SPARK_3 APPORTION_TEST_PYTHON=$tools/examples/bin/python
  provide_postgres || echo "PostgreSQL is not installed, so its tests will be skipped." >&2
  provide_docker || echo "There is no Docker engine with a base image, so its tests will be skipped." >&2
  provide_programs || echo "Without micromamba, the tests that need Kubernetes, Kerberos, Compose, buf or grpcurl will be skipped." >&2
  provide_promtool || echo "promtool is not installed, so its test will be skipped." >&2
  provide_chromium || echo "Chromium is not installed, so the dashboard's test will be skipped." >&2
}
