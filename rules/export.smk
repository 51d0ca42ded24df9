rule export:
    """Export one artifact, or bring in a ready-made one, and inspect the file."""
    input:
        checkpoint=study.needs("export", rules.checkpoint.output.record),
    output:
        record=update("results/{model}/artifacts/{artifact}/step.json"),
    log:
        "results/{model}/logs/export/{artifact}.log",
    conda:
        ENVIRONMENT
    threads: study.export_threads
    resources:
        mem_mb=study.memory_mb,
        platform="any",
    params:
        run_step=study.run_step,
    shell:
        "{params.run_step} export/{wildcards.model}/{wildcards.artifact} {log:q} {threads}"


rule exports:
    """Target: every artifact."""
    input:
        study.every(rules.export.output.record),


# The file to ship is no output of `export`: its suffix depends on the format, and an export that
# breaks is a row's error, which must not stop the run. These rules name it, and do no work.
rule ship_file:
    """Target: an artifact such as model.onnx, by its path."""
    input:
        ancient(study.ships(rules.export.output.record)),
    output:
        "results/{model}/artifacts/{artifact}/model.{suffix}",
    wildcard_constraints:
        suffix=study.suffixes(of_folders=False),


rule ship_package:
    """Target: an artifact that is a folder, such as model.mlpackage, by its path."""
    input:
        ancient(study.ships(rules.export.output.record)),
    output:
        directory("results/{model}/artifacts/{artifact}/model.{suffix}"),
    wildcard_constraints:
        suffix=study.suffixes(of_folders=True),
