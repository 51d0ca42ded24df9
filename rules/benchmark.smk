rule benchmark:
    """Time a model's rows, interleaved. It takes every core, so that it runs alone."""
    input:
        runs=study.needs("benchmark", rules.qualify.output.record),
    output:
        record=update("results/{model}/timings/<host>/step.json"),
    log:
        "results/{model}/logs/benchmark.log",
    conda:
        ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=study.memory_mb,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} benchmark/{wildcards.model} {log:q}"
