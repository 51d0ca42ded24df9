rule qualify:
    """Run one artifact on one backend, and store its raw outputs."""
    input:
        checkpoint=study.needs("qualify", rules.checkpoint.output.record),
        artifact=study.needs("qualify", rules.export.output.record),
        fixture=study.needs("qualify", rules.fixture.output.record),
    output:
        record=update("results/{model}/runs/<host>/{artifact}/{backend}/step.json"),
    log:
        "results/{model}/logs/qualify/{artifact}/{backend}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb,
        platform=study.platform,
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} qualify/{wildcards.model}/{wildcards.artifact}/{wildcards.backend}"
        " {log:q}"


rule parity:
    """Judge the stored outputs of each of a model's rows."""
    input:
        fixtures=study.needs("parity", rules.fixture.output.record),
        runs=study.needs("parity", rules.qualify.output.record),
    output:
        verdicts="results/{model}/verdicts.json",
    log:
        "results/{model}/logs/parity.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} parity/{wildcards.model} {log:q}"


rule diagnose:
    """Find where each of a model's failing rows goes wrong."""
    input:
        runs=study.needs("diagnose", rules.qualify.output.record),
        verdicts=study.needs("diagnose", rules.parity.output.verdicts),
    output:
        diagnoses="results/{model}/diagnoses.json",
    log:
        "results/{model}/logs/diagnose.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=study.memory_mb,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} diagnose/{wildcards.model} {log:q}"
