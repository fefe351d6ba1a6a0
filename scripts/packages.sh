# shellcheck shell=bash
# The Debian and Ubuntu packages that the scripts need, and how they are installed.
build_packages=(g++ make cmake libsqlite3-dev nlohmann-json3-dev libcli11-dev libfmt-dev libxxhash-dev
  libeigen3-dev libcsv-dev libyaml-cpp-dev)
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev librapidcheck-dev libopenblas-dev libopenmpi-dev
  openmpi-bin jq)

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

update_package_lists() {
  [[ ${lists_are_fresh:-} ]] || apt_get update
  lists_are_fresh=1
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu; install the equivalents of: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  update_package_lists
  apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs the first of these that the distribution has, if any.
install_one_of() {
  command -v apt-get >/dev/null || return 0
  local package
  for package in "$@"; do is_installed "$package" && return; done
  update_package_lists
  for package in "$@"; do
    if apt-cache show "$package" >/dev/null 2>&1; then
      install_packages "$package"
      return
    fi
  done
}
