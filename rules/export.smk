rule export:
    """Export one artifact, or bring in a ready-made one, and inspect the file."""
    input:
        study.inputs("export"),
    output:
        "results/.receipts/export/{model}/{artifact}.json",
    log:
        "results/{model}/logs/export/{artifact}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("export"),
        platform=study.platform("export"),
    params:
        step=study.command("export"),
    shell:
        "{params.step} {log:q}"


rule exports:
    """Target: every artifact."""
    input:
        study.targets("export"),
