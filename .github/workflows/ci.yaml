name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  VOLCANO_VERSION: v1.15.1

jobs:
  all:
    name: Everything that needs no cluster
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # The upgrade tests run the released commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Let a test run as process 1 of a namespace
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  crds:
    name: The upstream CRDs
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Fetch the CRDs
        working-directory: ${{ runner.temp }}
        run: |
          fetch() { git clone -q --depth 1 --branch "$2" "https://github.com/$1"; }
          fetch volcano-sh/volcano "$VOLCANO_VERSION"
          fetch ray-project/kuberay v1.7.0
          fetch kubeflow/trainer v2.3.0
          fetch kubeflow/spark-operator v2.5.2
          fetch kubeflow/mpi-operator v0.8.0
          git clone -q --depth 1 --branch v1.9.4 https://github.com/kubeflow/trainer training-operator
          mkdir -p crds/more
          cp volcano/config/crd/{volcano,jobflow}/bases/*.yaml trainer/manifests/base/crds/trainer.*.yaml \
            kuberay/ray-operator/config/crd/bases/ray.io_rayjobs.yaml crds
          cp spark-operator/config/crd/bases/*_sparkapplications.yaml mpi-operator/manifests/base/*_mpijobs.yaml \
            training-operator/manifests/base/crds/*_{pytorchjobs,tfjobs}.yaml crds/more
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Test
        run: |
          export VOLCANO_CRDS="$RUNNER_TEMP/crds"
          make test-apiserver ARGS=--only-expected-skips
          .venv/bin/pytest --only-expected-skips tests/spec/test_types.py

  kind:
    name: Real Volcano on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -qq redis-server
      - run: mkdir -m 1777 /tmp/airflow-volcano-gates
      - uses: helm/kind-action@v1
        with:
          cluster_name: volcano
          config: .github/kind.yaml
      - name: Install Volcano
        run: |
          kubectl create -f "https://raw.githubusercontent.com/volcano-sh/volcano/$VOLCANO_VERSION/installer/volcano-development.yaml"
          kubectl -n volcano-system wait --for=condition=Available deployment --all --timeout=300s
      - name: Pull the images, so that no test's timeout is spent on it
        run: |
          for image in busybox:1.36 python:3.11-slim; do
            docker exec volcano-control-plane crictl pull "$image"
          done
      - name: Test
        run: |
          export KUBECONFIG="$HOME/.kube/config"
          make test ARGS=--cluster=kubeconfig
          make test-live ARGS=--cluster=kubeconfig
