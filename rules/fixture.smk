rule fixture:
    """Make the tensors that one artifact gets, and the reference's outputs on them."""
    input:
        checkpoint=study.needs("fixture", rules.checkpoint.output.record),
        artifacts=study.needs("fixture", rules.export.output.record),
    output:
        record=update("results/{model}/fixtures/{artifact}/step.json"),
    log:
        "results/{model}/logs/fixture/{artifact}.log",
    conda:
        ENVIRONMENT
    threads: study.fixture_threads
    resources:
        mem_mb=study.memory_mb,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} fixture/{wildcards.model}/{wildcards.artifact} {log:q} {threads}"


rule fixtures:
    """Target: every fixture, and so all that does not depend on the host."""
    input:
        study.every(rules.fixture.output.record),
