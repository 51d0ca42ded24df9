rule fixture:
    """Make the tensors that one artifact gets, and the reference's outputs on them."""
    input:
        study.inputs("fixture"),
    output:
        "results/.receipts/fixture/{model}/{artifact}.json",
    log:
        "results/{model}/logs/fixture/{artifact}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb("fixture"),
        platform=study.platform("fixture"),
    params:
        step=study.command("fixture"),
    shell:
        "{params.step} {log:q}"


rule fixtures:
    """Target: every fixture, and so all that does not depend on the host."""
    input:
        study.targets("fixture"),
