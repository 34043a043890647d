# What the other PowerShell scripts share. It does nothing that has been done before.
$ErrorActionPreference = 'Stop'
Set-Location (Split-Path $PSScriptRoot)

function Invoke-Checked {
    $program, $rest = $args
    $rest = @($rest)
    & $program @rest
    if ($LASTEXITCODE) { exit $LASTEXITCODE }
}

if (-not (Test-Path .venv/Scripts/uv.exe)) {
    $python = Get-Command python, py -ErrorAction SilentlyContinue |
        Where-Object { & $_.Source -c 'import sys; sys.exit(sys.version_info < (3, 11))'; -not $LASTEXITCODE } |
        Select-Object -First 1
    if (-not $python) { throw 'Install Python 3.11 or later: winget install Python.Python.3.13' }
    Invoke-Checked $python.Source '-m' venv --clear .venv
    Invoke-Checked .venv/Scripts/pip.exe install --quiet --disable-pip-version-check uv
}
$env:VIRTUAL_ENV = "$PWD\.venv"
$env:PATH = "$env:VIRTUAL_ENV\Scripts;$env:PATH"
