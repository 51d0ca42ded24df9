rule benchmark:
    """Time a model's rows, interleaved. It takes every core, so that it runs alone."""
    input:
        study.inputs("benchmark"),
    output:
        "results/.receipts/benchmark/{model}.json",
    log:
        "results/{model}/logs/benchmark.log",
    conda:
        ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=study.memory_mb("benchmark"),
        platform=study.platform("benchmark"),
    params:
        step=study.command("benchmark"),
    shell:
        "{params.step} {log:q}"
