PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLD = .venv-spark35
# Spark 3.5, with the libraries of its day.
OLD_PACKAGES = 'pyspark==3.5.*' pyarrow==15.0.2 pandas==2.1.4 numpy==1.26.4 numba==0.59.1 \
	mmh3==4.1.0 zlib-ng==0.4.3 obstore==0.12.1 click==8.2.0 rich==13.7.0 sqlglot==30.0.0 $(TEST_PACKAGES)
TEST_PACKAGES = pytest hypothesis scipy psutil ephemeral-port-reserve sqlalchemy datasketches \
	'moto[server]' --editable '.[delta,iceberg]'
NO_CLUSTER = --ignore tests/cluster
# Pairs of a Spark and a Python, each with the libraries that pip picks.
MATRIX ?= 3.5-3.12 4.0-3.11 4.1-3.13 4.2-3.14
CONNECT_MATRIX ?= 4.0-3.11 4.1-3.11 4.2-3.11
CONNECTORS ?= 3.5 4.0 4.1 4.2 4.3

.PHONY: install demo test lint test-connect test-connect-matrix test-connectors test-spark35 test-matrix \
	test-cluster bench bench-connectors charts

# One install serves both the demo and the tests.
$(VENV)/.ready: pyproject.toml
	@echo "Installing sparksketch and its tools into $(VENV), once. PySpark is large: allow a few minutes."
	test -d $(BIN) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[demo,test]'
	@touch $@

$(VENV)/.bench: $(VENV)/.ready
	@echo "Installing the benchmark's peers into $(VENV)."
	$(BIN)/pip install --quiet --editable '.[bench]'
	@touch $@

.venv-sail/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet pysail
	@touch $@

# Comet is built for one release of Spark.
.venv-comet/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pyspark==4.1.*'
	mvn --quiet dependency:copy -DoutputDirectory=$(CURDIR)/$(@D)/jars \
		-Dartifact=org.apache.datafusion:comet-spark-spark4.1_2.13:1.2.0
	@touch $@

$(OLD)/.ready: pyproject.toml Makefile
	@echo "Installing Spark 3.5 into $(OLD)."
	$(PYTHON) -m venv $(OLD)
	$(OLD)/bin/pip install --quiet $(OLD_PACKAGES)
	@touch $@

.PRECIOUS: .venv-on-%/.ready
.venv-on-%/.ready: pyproject.toml Makefile
	python$(word 2,$(subst -, ,$*)) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pyspark[connect]==$(word 1,$(subst -, ,$*)).*' $(TEST_PACKAGES)
	@touch $@

# Real connectors and servers, for tests and benchmarks only.
.PRECIOUS: .connectors/%/.ready
.connectors/%/.ready: tests/connectors/jars.txt
	@echo "Fetching the connectors for Spark $*."
	rm -rf $(@D)
	for jar in $$(awk '/^([0-9.]+ +)*$* / {print $$NF}' $<); do \
		mvn --quiet dependency:copy -DoutputDirectory=$(CURDIR)/$(@D) -Dartifact=$$jar || exit; done
	@touch $@

.connectors/servers/.ready:
	@echo "Installing SeaweedFS, Azurite and fake-gcs-server."
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge seaweedfs nodejs=22
	PATH=$(CURDIR)/$(@D)/bin:$$PATH npm install --silent --global --prefix $(@D) azurite@3.37
	GOBIN=$(CURDIR)/$(@D)/bin go install github.com/fsouza/fake-gcs-server@v1.56.1
	@touch $@

install: $(VENV)/.ready

demo: $(VENV)/.ready
	@echo "Starting Spark. The first run also compiles the kernels."
	$(BIN)/python examples/flights.py

lint: $(VENV)/.ready
	@echo "Checking style, types and layers."
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	@echo "Running the tests: about 11 minutes on 2 cores."
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-connect: $(VENV)/.ready
	$(BIN)/pytest --connect $(or $(ARGS),$(NO_CLUSTER))

test-spark35: $(OLD)/.ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(OLD)/kernels $(OLD)/bin/pytest $(or $(ARGS),$(NO_CLUSTER))

test-matrix: $(addprefix test-on-,$(MATRIX))

test-on-%: .venv-on-%/.ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(<D)/kernels $(<D)/bin/pytest $(or $(ARGS),$(NO_CLUSTER))

test-connect-matrix: $(addprefix test-connect-on-,$(CONNECT_MATRIX))

test-connect-on-%: .venv-on-%/.ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(<D)/kernels $(<D)/bin/pytest --connect $(or $(ARGS),$(NO_CLUSTER))

test-connectors: $(addprefix test-connectors-on-,$(CONNECTORS))

test-connectors-on-3.5: $(OLD)/.ready .connectors/3.5/.ready .connectors/servers/.ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(<D)/kernels $(<D)/bin/pytest --connectors $(or $(ARGS),tests/connectors)

test-connectors-on-%: .venv-on-%-3.11/.ready .connectors/%/.ready .connectors/servers/.ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(<D)/kernels $(<D)/bin/pytest --connectors $(or $(ARGS),tests/connectors)

test-cluster: $(VENV)/.ready
	FUZZ_ROUNDS=10000 $(BIN)/pytest -m '' $(or $(ARGS),tests/cluster tests/sketches/test_formats.py tests/parquet/test_decoder.py tests/parquet/test_snappy.py)

bench: $(VENV)/.bench .venv-sail/.ready .venv-comet/.ready
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(BIN)/python benchmarks/connect.py $(ARGS)

bench-connectors: .venv-on-4.1-3.11/.ready .connectors/4.1/.ready .connectors/servers/.ready
	$(<D)/bin/python benchmarks/platforms.py $(ARGS)

charts: $(VENV)/.bench
	$(BIN)/python benchmarks/accuracy.py docs/images/hll-error.png
	$(BIN)/python benchmarks/chart.py .data/results.json .data/speed.png
