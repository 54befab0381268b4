BIN := $(CURDIR)/.venv/bin
CUDA := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo ,cuda)

.PHONY: all real paper reproduce test lint pytest nbval lab bench gpu docs publish handout browser
.PRECIOUS: .venv/.with-%

all: .venv/.with-lab  # notebooks 00 to 07 with the quick profile, into runs/quick/
	"$(BIN)/slicer-ae" run

real: .venv/.with-docs  # both papers on real data, into runs/real/
	"$(BIN)/python" scripts/real.py $(ARGS)

paper: .venv/.with-lab  # Tables 4 and 5 on COVIDGR, at Table 3's settings; it resumes
	"$(BIN)/python" scripts/paper.py $(ARGS)

reproduce: .venv/.with-lab  # data/results/ again, or those that ARGS names; it resumes
	"$(BIN)/python" scripts/reproduce.py $(ARGS)

test: .venv/.with-test
	$(MAKE) --jobs 2 lint docs
	$(MAKE) pytest nbval

lint: .venv/.with-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# Each test process has one core, so further threads would only spin.
pytest nbval: export OMP_NUM_THREADS = 1
pytest nbval: export TF_NUM_INTEROP_THREADS = 1
pytest nbval: export TF_NUM_INTRAOP_THREADS = 1

pytest: .venv/.with-test
	"$(BIN)/pytest" -q -n 2 --dist worksteal

# Notebook 04 is first, because later notebooks reuse its folds. The other long ones are next.
nbval: export LOKY_MAX_CPU_COUNT = 1
nbval: .venv/.with-test  # a core for each notebook; on a copy, so that it starts from an empty fold store
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
		"$(BIN)/python" tests/short_notebooks.py "$$copy" && \
		{ "$(BIN)/python" -m slicer_ae.estimators.pretrained || \
			{ echo "Skipping notebooks 09, 12 and 13."; rm "$$copy"/09_* "$$copy"/1[23]_*; }; } && \
		cd "$$copy" && "$(BIN)/pytest" -q -n 2 --dist loadscope --no-loadscope-reorder \
			--nbval --nbval-current-env 04_* 03_* 02_* 1[125]_* $$(ls -r *.ipynb)

lab: .venv/.with-lab
	"$(BIN)/jupyter" lab --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb $(ARGS)

bench: .venv/.with-lab  # ARGS names some of the benchmarks
	"$(BIN)/python" tests/benchmarks $(ARGS)

gpu: .venv/.with-lab  # times and records the paper's 25 runs on a GPU; it resumes
	PATH="$(BIN):$$PATH" python tests/benchmarks/gpu.py $(ARGS)

docs: .venv/.with-docs  # the site, in build/html/; a warning or a dead internal link is an error
	"$(BIN)/sphinx-build" --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
		--doctree-dir build/doctrees . build/html

publish: .venv/.with-docs  # the committed outputs and figures/, and then the site
	"$(BIN)/python" scripts/publish.py $(ARGS)
	$(MAKE) docs

handout: .venv/.with-lab
	"$(BIN)/slicer-ae" notebooks --handout handout

browser: .venv/.with-browser docs  # the site, and then JupyterLab; needs chromium on PATH
	"$(BIN)/python" scripts/site_check.py
	"$(BIN)/python" scripts/browser_check.py $(ARGS)

# compileall uses every core, where pip would use one. Like pip, it skips a file that is invalid.
.venv/.with-%: pyproject.toml constraints.txt
	test -x .venv/bin/python || PYTHON="$(PYTHON)" sh scripts/create_venv.sh
	"$(BIN)/python" -m pip install --quiet --no-compile -c constraints.txt -e ".[$*$(CUDA)]"
	-"$(BIN)/python" -W ignore -m compileall -qq --workers 0 -x /tests/ lib .venv/lib
	touch $@ .venv/.with-lab $(if $(filter test browser,$*),.venv/.with-docs)
