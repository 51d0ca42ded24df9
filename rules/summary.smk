rule summary:
    """Gather every row into the summary, tables, figures and page."""
    input:
        verdicts=study.every(rules.parity.output.verdicts),
        diagnoses=study.every(rules.diagnose.output.diagnoses),
        timings=study.every(rules.benchmark.output.record),
    output:
        record=update("results/step.json"),
        json=update("results/summary.json"),
        markdown=update("results/summary.md"),
        pull_request=update("results/pull-request.md"),
        latex=update("results/summary.tex"),
        csv=update("results/summary.csv"),
        bench=update("results/bench.csv"),
        ops=update("results/ops.csv"),
        page=update("results/report.html"),
        manifest=update("results/manifest.json"),
    log:
        "results/logs/summary.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} summary/summary {log:q}"
