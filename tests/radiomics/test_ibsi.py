"""The IBSI 1 digital phantom, against the initiative's consensus values and tolerances."""

import csv

import pytest
import SimpleITK as sitk

from bctk_plugins.radiomics import extract_features

TAGS = {
    ("shape", "morph_{}"): "MeshVolume volume, VoxelVolume vol_approx, SurfaceArea area_mesh, SurfaceVolumeRatio av, "
    "Compactness1 comp_1, Compactness2 comp_2, SphericalDisproportion sph_dispr, Sphericity sphericity, "
    "Maximum3DDiameter diam, Elongation pca_elongation, Flatness pca_flatness, MajorAxisLength pca_maj_axis, "
    "MinorAxisLength pca_min_axis, LeastAxisLength pca_least_axis",
    ("firstorder", "stat_{}"): "Mean mean, Variance var, Skewness skew, Kurtosis kurt, Median median, Minimum min, "
    "10Percentile p10, 90Percentile p90, Maximum max, InterquartileRange iqr, Range range, MeanAbsoluteDeviation mad, "
    "RobustMeanAbsoluteDeviation rmad, Energy energy, RootMeanSquared rms",
    ("firstorder", "ih_{}"): "Entropy entropy, Uniformity uniformity",
    ("glcm", "cm_{}_3D_{}"): "MaximumProbability joint_max, JointAverage joint_avg, SumSquares joint_var, "
    "JointEntropy joint_entr, DifferenceAverage diff_avg, DifferenceVariance diff_var, DifferenceEntropy diff_entr, "
    "SumAverage sum_avg, SumEntropy sum_entr, JointEnergy energy, Contrast contrast, Id inv_diff, Idn inv_diff_norm, "
    "Idm inv_diff_mom, Idmn inv_diff_mom_norm, InverseVariance inv_var, Correlation corr, Autocorrelation auto_corr, "
    "ClusterTendency clust_tend, ClusterShade clust_shade, ClusterProminence clust_prom, Imc1 info_corr1, "
    "Imc2 info_corr2",
    ("glrlm", "rlm_{}_3D_{}"): "ShortRunEmphasis sre, LongRunEmphasis lre, LowGrayLevelRunEmphasis lgre, "
    "HighGrayLevelRunEmphasis hgre, ShortRunLowGrayLevelEmphasis srlge, ShortRunHighGrayLevelEmphasis srhge, "
    "LongRunLowGrayLevelEmphasis lrlge, LongRunHighGrayLevelEmphasis lrhge, GrayLevelNonUniformity glnu, "
    "GrayLevelNonUniformityNormalized glnu_norm, RunLengthNonUniformity rlnu, "
    "RunLengthNonUniformityNormalized rlnu_norm, RunPercentage r_perc, GrayLevelVariance gl_var, RunVariance rl_var, "
    "RunEntropy rl_entr",
    ("glszm", "szm_{}_3D"): "SmallAreaEmphasis sze, LargeAreaEmphasis lze, LowGrayLevelZoneEmphasis lgze, "
    "HighGrayLevelZoneEmphasis hgze, SmallAreaLowGrayLevelEmphasis szlge, SmallAreaHighGrayLevelEmphasis szhge, "
    "LargeAreaLowGrayLevelEmphasis lzlge, LargeAreaHighGrayLevelEmphasis lzhge, GrayLevelNonUniformity glnu, "
    "GrayLevelNonUniformityNormalized glnu_norm, SizeZoneNonUniformity zsnu, "
    "SizeZoneNonUniformityNormalized zsnu_norm, "
    "ZonePercentage z_perc, GrayLevelVariance gl_var, ZoneVariance zs_var, ZoneEntropy zs_entr",
    ("ngtdm", "ngt_{}_3D"): "Coarseness coarseness, Contrast contrast, Busyness busyness, Complexity complexity, "
    "Strength strength",
    ("gldm", "ngl_{}_3D"): "SmallDependenceEmphasis lde, LargeDependenceEmphasis hde, LowGrayLevelEmphasis lgce, "
    "HighGrayLevelEmphasis hgce, SmallDependenceLowGrayLevelEmphasis ldlge, "
    "SmallDependenceHighGrayLevelEmphasis ldhge, "
    "LargeDependenceLowGrayLevelEmphasis hdlge, LargeDependenceHighGrayLevelEmphasis hdhge, "
    "GrayLevelNonUniformity glnu, DependenceNonUniformity dcnu, DependenceNonUniformityNormalized dcnu_norm, "
    "GrayLevelVariance gl_var, DependenceVariance dc_var, DependenceEntropy dc_entr",
}


@pytest.mark.parametrize(("aggregation", "weighting"), [("avg", None), ("comb", "no_weighting")])
def test_the_digital_phantom(data, aggregation, weighting):
    folder = data / "ibsi" / "ibsi_1_digital_phantom" / "nifti"
    with (data / "ibsi" / "ibsi_1_reference_values" / "ibsi_1_dig_phantom.csv").open() as file:
        published = {row["tag"]: row for row in csv.DictReader(file, delimiter=";")}
    tags, classes = {}, {}
    for (family, pattern), pairs in TAGS.items():
        for name, tag in map(str.split, pairs.split(",")):
            tags[f"original_{family}_{name}"] = pattern.format(tag, aggregation)
            classes.setdefault(family, []).append(name)
    image, mask = sitk.ReadImage(folder / "image" / "phantom.nii.gz"), sitk.ReadImage(folder / "mask" / "mask.nii.gz")
    ours = extract_features(image, mask, {"featureClass": classes}, binWidth=1, weightingNorm=weighting)
    ours["original_firstorder_Kurtosis"] -= 3  # IBSI's is the excess.
    for axis in ("Major", "Minor", "Least"):  # IBSI's covariance of the 74 voxels divides by 73.
        ours[f"original_shape_{axis}AxisLength"] *= (74 / 73) ** 0.5

    wrong = {}
    for name, tag in tags.items():
        value, tolerance = float(published[tag]["reference value"]), float(published[tag]["tolerance"] or 0)
        # Consensus values are published to three significant figures.
        if abs(ours[name] - value) > tolerance and float(f"{ours[name]:.3g}") != value:
            wrong[name] = (ours[name], value, tolerance)
    assert not wrong
    assert len(tags) == 105
