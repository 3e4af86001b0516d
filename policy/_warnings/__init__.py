"""Finds mistakes in a policy. Warnings never change a verdict.

`rule_warnings.RuleSurvey` runs the checks in the other modules against a `file_trees.FileTree`.
"""
