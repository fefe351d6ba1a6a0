# shellcheck shell=bash
# What .ci/python and .ci/install share. Their builds take their objects from the ccache that the main build
# in build/ filled, which must have run with CCACHE_BASEDIR at the checkout or above it.
shopt -s extglob
root=$PWD
environment=$root/build/python
wheels=$root/build/wheel

setting() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

export CMAKE_CXX_COMPILER_LAUNCHER=$root/.ci/cached-compile
export CMAKE_ARGS="-DTUNEBOOK_WERROR=$(setting TUNEBOOK_WERROR) -DTUNEBOOK_MPI=OFF"
CMAKE_ARGS+=" -DCMAKE_UNITY_BUILD=$(setting CMAKE_UNITY_BUILD)"
CXX=$(setting CMAKE_CXX_COMPILER)
export CXX CMAKE_GENERATOR=Ninja PIP_ROOT_USER_ACTION=ignore PIP_NO_COMPILE=0

make_environment() {
  [[ ! -e $environment/ready ]] || return 0
  source scripts/packages.sh
  install_packages ccache ninja-build pkg-config git
  rm -rf "$environment"
  local from_pypi=(nanobind~=3.1.0 scikit-build-core~=1.2.0 ruff~=0.17.0 mypy~=2.5.0 pytest ml-dtypes xxhash
    transformers~=5.17.0 psutil)
  if command -v micromamba >/dev/null; then # its PyTorch comes without gigabytes of CUDA
    micromamba create --quiet --yes --no-pyc --prefix "$environment" --channel conda-forge \
      python=3.12 'pytorch=2.10.*=cpu_generic*' numpy pip
  else
    install_packages python3-venv python3-dev
    python3 -m venv "$environment"
    from_pypi+=(torch numpy)
  fi
  "$environment/bin/python" -m pip install --quiet "${from_pypi[@]}"
  touch "$environment/ready"
}

# From a copy of the working tree, whose build folder is kept for the next time.
make_wheel() {
  local source=$root/build/wheel-source
  mkdir -p "$source"
  rm -rf "$wheels" "${source:?}"/!(build)
  git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$source"
  "$environment/bin/python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$wheels" \
    --config-settings build-dir=build "$source"
}
