rule qualify:
    """Run one artifact on one backend, and store its raw outputs."""
    input:
        study.inputs("qualify"),
    output:
        "results/.receipts/qualify/{model}/{artifact}/{backend}.json",
    log:
        "results/{model}/logs/qualify/{artifact}/{backend}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("qualify"),
        platform=study.platform("qualify"),
    params:
        step=study.command("qualify"),
    shell:
        "{params.step} {log:q}"


rule parity:
    """Judge the stored outputs of each of a model's rows."""
    input:
        study.inputs("parity"),
    output:
        directory("results/.receipts/parity/{model}"),
    log:
        "results/{model}/logs/parity.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("parity"),
        platform=study.platform("parity"),
    params:
        step=study.command("parity"),
    shell:
        "{params.step} {log:q}"


rule diagnose:
    """Find where each of a model's failing rows goes wrong."""
    input:
        study.inputs("diagnose"),
    output:
        directory("results/.receipts/diagnose/{model}"),
    log:
        "results/{model}/logs/diagnose.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("diagnose"),
        platform=study.platform("diagnose"),
    params:
        step=study.command("diagnose"),
    shell:
        "{params.step} {log:q}"
