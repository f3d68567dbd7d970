"""Registers the built-ins through the same hooks as any package, by reference, so listing imports none."""

from bctk.plugin.hooks import Register, hookimpl


@hookimpl
def register_case_extractors(register: Register) -> None:
    register(
        "radiomics",
        "bctk_plugins.radiomics:Radiomics",
        "Shape, intensity and texture, with pyradiomics' names and values",
    )
    register("mprad", "bctk_plugins.mprad:Mprad", "Joint texture of several sequences or phases")
    register("phenotype", "bctk_plugins.phenotype:Phenotype", "DCE texture, enhancement and morphology")
    register(
        "kinetics",
        "bctk_plugins.kinetics:Kinetics",
        "Enhancement, functional tumour volume and pharmacokinetics",
    )
    register("diffusion", "bctk_plugins.diffusion:Diffusion", "ADC and its lesion-to-gland ratio")
    register("patches", "bctk_plugins.patches:Patches", "Each lesion's crop, for image models")


@hookimpl
def register_learned_extractors(register: Register) -> None:
    register(
        "wilcoxon-cox",
        "bctk_plugins.wilcoxon_cox:WilcoxonCox",
        "Genes that pass a rank-sum test and a Cox model",
    )
    register(
        "variant-ae",
        "bctk_plugins.variant_ae:VariantAutoencoder",
        "An autoencoder's embedding of variants or expression",
    )
    register("cnn", "bctk_plugins.cnn:Cnn", "A pretrained network's embedding of patches")
    register("mmrfe", "bctk_plugins.mmrfe:Mmrfe", "Recursive feature elimination by several models")
    register("iris", "bctk_plugins.iris:Iris", "Isomap embeddings of small feature subspaces")
    register("combat", "bctk_plugins.combat:Combat", "Scanner or site harmonisation")


@hookimpl
def register_segmenters(register: Register) -> None:
    register("otsu-grow", "bctk_plugins.otsu_grow:OtsuGrow", "Otsu's threshold and region growing, from a box")
    register("line-grow", "bctk_plugins.line_grow:LineGrow", "Region growing from a measurement line")
    register("ftv", "bctk_plugins.ftv:Ftv", "Functional tumour volume, from a box")


@hookimpl
def register_modellers(register: Register) -> None:
    register("rgcn", "bctk_plugins.rgcn:Rgcn", "A relational graph network on each patient's graph")
    register("gbdt", "bctk_plugins.gbdt:Gbdt", "Gradient-boosted trees (LightGBM)")
    register("isosvm", "bctk_plugins.isosvm:IsoSvm", "Isomap, then a class-weighted SVM")
    register("linear-svm", "bctk_plugins.linear_svm:LinearSvm", "A linear support vector machine")
    register("logistic", "bctk_plugins.logistic:Logistic", "Logistic regression: lasso, ridge or both")
    register("svm", "bctk_plugins.svm:Svm", "A kernel support vector machine")
    register("forest", "bctk_plugins.forest:Forest", "A random forest")
    register("mlp", "bctk_plugins.mlp:Mlp", "A multilayer perceptron")
    register("cnn1d", "bctk_plugins.cnn1d:Cnn1d", "A 1D convolutional network on the feature vector")
    register("rescnn", "bctk_plugins.rescnn:ResCnn", "A small residual network on patches")
    register("cox", "bctk_plugins.cox:Cox", "Penalised Cox regression for censored outcomes")
    register("ensemble", "bctk_plugins.ensemble:Ensemble", "Several modellers, averaged or stacked")
    register("sklearn", "bctk_plugins.any_sklearn:Sklearn", "Any scikit-learn classifier, by import path")
