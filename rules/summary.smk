rule summary:
    """Gather every row into the summary, tables, figures and page."""
    input:
        study.inputs("summary"),
    output:
        "results/.receipts/summary/summary.json",
    log:
        "results/logs/summary.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("summary"),
        platform=study.platform("summary"),
    params:
        step=study.command("summary"),
    shell:
        "{params.step} {log:q}"
